// The benchmark's workloads on controller-runtime: `controller-runtime default|tuned WORKLOAD`.
//
// Both set-ups use protobuf for built-in kinds and streaming lists, as client-go does by itself.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
)

var scheme = runtime.NewScheme()

type setup struct{ tuned bool }

func (s setup) cacheOptions() cache.Options {
	options := cache.Options{Scheme: scheme}
	if s.tuned {
		options.DefaultTransform = cache.TransformStripManagedFields()
	}
	return options
}

func main() {
	if len(os.Args) < 3 {
		log.Fatal("usage: controller-runtime default|tuned WORKLOAD [ARGUMENT...]")
	}
	ctrl.SetLogger(logr.Discard())
	if err := run(context.Background(), setup{tuned: os.Args[1] == "tuned"}, os.Args[2], os.Args[3:]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, s setup, workload string, arguments []string) error {
	if err := clientgoscheme.AddToScheme(scheme); err != nil {
		return err
	}
	registerApp(scheme)
	switch workload {
	case "pods":
		return holdKind(ctx, s, &corev1.Pod{}, &corev1.PodList{})
	case "apps":
		return holdKind(ctx, s, &App{}, &AppList{})
	case "operator":
		return runOperator(ctx, s, false)
	case "elected-operator":
		return runOperator(ctrl.SetupSignalHandler(), s, true)
	case "admission":
		return serveWebhooks(ctx, arguments)
	case "members":
		return holdMembers(ctx, s)
	}
	return fmt.Errorf("unknown workload %q", workload)
}
