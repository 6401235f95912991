// The replayed pods, and the watch that serves them.

package main

import (
	"bufio"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/streaming"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"

	"fleetwatch/bench/controller-runtime/checksum"
)

type cluster struct {
	recorded []corev1.Pod
	churns   chan int
	churned  chan string

	mutex   sync.Mutex
	pods    []corev1.Pod
	version int
}

type sender func(watch.EventType, *corev1.Pod) error

// Each copy gets its own namespace, uid and labels, so that a cache can share no more than it could in a
// cluster of that size.
func (c *cluster) fill(copies int) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.pods = make([]corev1.Pod, 0, copies*len(c.recorded))
	for number := range copies {
		for _, pod := range c.recorded {
			pod.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}
			pod.Namespace = fmt.Sprintf("%s-%d", pod.Namespace, number)
			pod.UID, pod.ResourceVersion = uuid.NewUUID(), c.nextVersion()
			pod.Labels = maps.Clone(pod.Labels)
			pod.Labels["team"] += strconv.Itoa(number)
			c.pods = append(c.pods, pod)
		}
	}
}

func (c *cluster) nextVersion() string {
	c.version++
	return strconv.Itoa(c.version)
}

func (c *cluster) identities() string {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	var sum checksum.Checksum
	for i := range c.pods {
		sum.AddIdentity(&c.pods[i])
	}
	return sum.String()
}

func (c *cluster) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	if !query.Has("watch") {
		c.serveMetadata(w, r)
		return
	}
	isList := query.Get("sendInitialEvents") == "true"
	if !isList && !c.isAt(query.Get("resourceVersion")) {
		serveStatus(w, apierrors.NewResourceExpired("past events are not kept"))
		return
	}
	mediaType, contentType := runtime.ContentTypeJSON, runtime.ContentTypeJSON
	if strings.HasPrefix(r.Header.Get("Accept"), runtime.ContentTypeProtobuf) {
		mediaType, contentType = runtime.ContentTypeProtobuf, runtime.ContentTypeProtobuf+";stream=watch"
	}
	w.Header().Set("Content-Type", contentType)
	format, _ := runtime.SerializerInfoForMediaType(scheme.Codecs.SupportedMediaTypes(), mediaType)
	body := bufio.NewWriterSize(w, 32<<10)
	events := streaming.NewEncoder(format.StreamSerializer.NewFrameWriter(body), format.StreamSerializer)
	send := func(kind watch.EventType, pod *corev1.Pod) error {
		encoded, err := runtime.Encode(format.Serializer, pod)
		if err != nil {
			return err
		}
		return events.Encode(&metav1.WatchEvent{Type: string(kind), Object: runtime.RawExtension{Raw: encoded}})
	}
	var err error
	if isList {
		err = c.list(send)
	}
	// A client that hangs up asks again.
	for errors.Join(err, body.Flush(), http.NewResponseController(w).Flush()) == nil {
		select {
		case <-r.Context().Done():
			return
		case count := <-c.churns:
			var last string
			last, err = c.churn(count, send)
			c.churned <- last
		}
	}
}

func (c *cluster) isAt(version string) bool {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return version == strconv.Itoa(c.version)
}

func (c *cluster) list(send sender) error {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for i := range c.pods {
		if err := send(watch.Added, &c.pods[i]); err != nil {
			return err
		}
	}
	end := corev1.Pod{TypeMeta: c.pods[0].TypeMeta}
	end.ResourceVersion = strconv.Itoa(c.version)
	end.Annotations = map[string]string{metav1.InitialEventsAnnotationKey: "true"}
	return send(watch.Bookmark, &end)
}

// In every three events a pod is deleted, one with a new name and a new label takes its place, and that one
// is updated.
func (c *cluster) churn(count int, send sender) (last string, err error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	random := rand.New(rand.NewPCG(uint64(c.version), 0))
	for range count / 3 {
		pod := &c.pods[random.IntN(len(c.pods))]
		for _, kind := range []watch.EventType{watch.Deleted, watch.Added, watch.Modified} {
			pod.ResourceVersion = c.nextVersion()
			switch kind {
			case watch.Added:
				pod.Name, pod.UID = pod.GenerateName+"r"+pod.ResourceVersion, uuid.NewUUID()
				// The replicas of a workload share a revision for a while, and no revision comes back.
				pod.Labels["example.com/revision"] = strconv.Itoa(c.version / 30_000)
			case watch.Modified:
				pod.Generation++
			}
			if err == nil {
				err = send(kind, pod)
			}
		}
		last = fmt.Sprint(pod.Namespace, " ", pod.Name, " ", pod.ResourceVersion)
	}
	return last, err
}
