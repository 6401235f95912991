// A mutator and a validator of Apps. fleetwatch/src/admission.rs has the same.

package main

import (
	"context"
	"fmt"
	"log"
	"net/netip"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/controller-runtime/pkg/webhook"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

const maxReplicas = 100

type appWebhooks struct{}

func (appWebhooks) Default(_ context.Context, app *App) error {
	metav1.SetMetaDataLabel(&app.ObjectMeta, "app.kubernetes.io/managed-by", "bench")
	app.Spec.Replicas = max(app.Spec.Replicas, 2)
	return nil
}

func (appWebhooks) ValidateCreate(_ context.Context, app *App) (admission.Warnings, error) {
	return nil, validate(app, nil)
}

func (appWebhooks) ValidateUpdate(_ context.Context, old, app *App) (admission.Warnings, error) {
	return nil, validate(app, old)
}

func (appWebhooks) ValidateDelete(context.Context, *App) (admission.Warnings, error) {
	return nil, nil
}

func validate(app, old *App) error {
	var faults field.ErrorList
	if app.Spec.Replicas > maxReplicas {
		faults = append(faults, field.Invalid(field.NewPath("spec", "replicas"), app.Spec.Replicas, "is too high"))
	}
	if old != nil && old.Spec.Port != app.Spec.Port {
		faults = append(faults, field.Invalid(field.NewPath("spec", "port"), app.Spec.Port, "cannot change"))
	}
	if faults == nil {
		return nil
	}
	return apierrors.NewInvalid(app.GroupVersionKind().GroupKind(), app.Name, faults)
}

// The arguments are the address to listen on and the folder of the certificate.
func serveWebhooks(ctx context.Context, arguments []string) error {
	if len(arguments) != 2 {
		return fmt.Errorf("admission needs an address and a folder, and got %q", arguments)
	}
	address, err := netip.ParseAddrPort(arguments[0])
	if err != nil {
		return err
	}
	server := webhook.NewServer(webhook.Options{Host: address.Addr().String(), Port: int(address.Port()), CertDir: arguments[1]})
	server.Register("/mutate/app-defaults", admission.WithDefaulter[*App](scheme, appWebhooks{}))
	server.Register("/validate/app-rules", admission.WithValidator[*App](scheme, appWebhooks{}))
	go func() { log.Fatal(server.Start(ctx)) }()
	return converse(commands{})
}
