// Holds every object of one kind.

package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"fleetwatch/bench/controller-runtime/checksum"
)

const (
	byNode   = "spec.nodeName"
	hotReads = 50_000
	scans    = 9
)

type cached struct {
	cache.Cache
	ctx    context.Context
	object client.Object
	list   client.ObjectList
}

func syncedCache(ctx context.Context, s setup, config *rest.Config, prepare func(cache.Cache) error) (cache.Cache, error) {
	options := s.cacheOptions()
	// Nothing that reads these caches changes what it gets.
	options.DefaultUnsafeDisableDeepCopy = &s.tuned
	c, err := cache.New(config, options)
	if err != nil {
		return nil, err
	}
	if err := prepare(c); err != nil {
		return nil, err
	}
	go func() { log.Fatal(c.Start(ctx)) }()
	if !c.WaitForCacheSync(ctx) {
		return nil, errors.New("the cache did not sync")
	}
	return c, nil
}

func holdKind(ctx context.Context, s setup, object client.Object, list client.ObjectList) error {
	synced, err := syncedCache(ctx, s, ctrl.GetConfigOrDie(), func(c cache.Cache) error {
		if _, isPod := object.(*corev1.Pod); isPod {
			return c.IndexField(ctx, object, byNode, func(pod client.Object) []string {
				return []string{pod.(*corev1.Pod).Spec.NodeName}
			})
		}
		_, err := c.GetInformer(ctx, object)
		return err
	})
	if err != nil {
		return err
	}
	c := cached{synced, ctx, object, list}
	return converse(commands{"await": c.await, "checksum": c.checksum, "subscribe": c.subscribe, "reads": c.reads, "view-reads": c.reads})
}

func (c cached) each(visit func(client.Object) error, options ...client.ListOption) error {
	list := c.list.DeepCopyObject().(client.ObjectList)
	if err := c.List(c.ctx, list, options...); err != nil {
		return err
	}
	return meta.EachListItem(list, func(item runtime.Object) error { return visit(item.(client.Object)) })
}

func (c cached) await(arguments []string) (string, error) {
	key, object := client.ObjectKey{Namespace: arguments[0], Name: arguments[1]}, c.object.DeepCopyObject().(client.Object)
	arrived := func(ctx context.Context) (bool, error) {
		err := c.Get(ctx, key, object)
		return err == nil && object.GetResourceVersion() == arguments[2], client.IgnoreNotFound(err)
	}
	return "ok", wait.PollUntilContextTimeout(c.ctx, 50*time.Millisecond, 10*time.Minute, true, arrived)
}

func (c cached) checksum(nodes []string) (string, error) {
	var sum checksum.Checksum
	add := func(object client.Object) error { return sum.Add(object) }
	var err error
	if len(nodes) == 0 {
		err = c.each(add)
	}
	for _, node := range nodes {
		err = errors.Join(err, c.each(add, client.MatchingFields{byNode: node}))
	}
	return sum.String(), err
}

func (c cached) subscribe([]string) (string, error) {
	informer, err := c.GetInformer(c.ctx, c.object)
	if err != nil {
		return "", err
	}
	handler, err := informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{UpdateFunc: func(_, _ any) {}})
	if err != nil {
		return "", err
	}
	toolscache.WaitForCacheSync(c.ctx.Done(), handler.HasSynced)
	return "ok", nil
}

func (c cached) reads([]string) (string, error) {
	var keys []client.ObjectKey
	err := c.each(func(object client.Object) error {
		keys = append(keys, client.ObjectKeyFromObject(object))
		return nil
	})
	if err != nil || len(keys) == 0 {
		return "", errors.Join(errors.New("found no objects"), err)
	}
	object := c.object.DeepCopyObject().(client.Object)
	mean := func(count int, key func(int) client.ObjectKey) int64 {
		began := time.Now()
		for i := range count {
			err = errors.Join(err, c.Get(c.ctx, key(i), object))
		}
		return time.Since(began).Nanoseconds() / int64(count)
	}
	cold := mean(len(keys), func(i int) client.ObjectKey { return keys[i] })
	hot := mean(hotReads, func(int) client.ObjectKey { return keys[0] })
	var times []int64
	for range scans {
		began := time.Now()
		err = errors.Join(err, c.List(c.ctx, c.list.DeepCopyObject().(client.ObjectList)))
		times = append(times, time.Since(began).Nanoseconds())
	}
	slices.Sort(times)
	return fmt.Sprint(hot, cold, times[scans/2]), err
}
