package webhook

import (
	"context"
	"errors"
	"fmt"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/certs"
)

// configurationKey names both the mutating and the validating configuration.
var configurationKey = client.ObjectKey{Name: "lull"}

// configurations is the audience of the webhook's certificate: the API server, by way of each caBundle.
// The chart leaves that field out, so neither an upgrade nor a GitOps sync resets it.
type configurations struct {
	client client.Client
	// injected says that cert-manager's injector writes the field.
	injected bool
}

// each visits the configurations that exist. Uninstalling deletes the mutating one early.
func (c configurations) each(ctx context.Context, visit func(client.Object, []*admissionv1.WebhookClientConfig) error) error {
	var errs []error
	mutating, validating := &admissionv1.MutatingWebhookConfiguration{}, &admissionv1.ValidatingWebhookConfiguration{}
	for _, object := range []client.Object{mutating, validating} {
		err := c.client.Get(ctx, configurationKey, object)
		if err == nil {
			err = visit(object, clientConfigs(object))
		}
		if client.IgnoreNotFound(err) != nil {
			errs = append(errs, fmt.Errorf("keep the CA bundle in the webhook configuration %s: %w", configurationKey.Name, err))
		}
	}
	return errors.Join(errs...)
}

func clientConfigs(object client.Object) []*admissionv1.WebhookClientConfig {
	var found []*admissionv1.WebhookClientConfig
	switch configuration := object.(type) {
	case *admissionv1.MutatingWebhookConfiguration:
		for i := range configuration.Webhooks {
			found = append(found, &configuration.Webhooks[i].ClientConfig)
		}
	case *admissionv1.ValidatingWebhookConfiguration:
		for i := range configuration.Webhooks {
			found = append(found, &configuration.Webhooks[i].ClientConfig)
		}
	}
	return found
}

func (c configurations) Bundles(ctx context.Context) ([][]byte, error) {
	var bundles [][]byte
	err := c.each(ctx, func(_ client.Object, webhooks []*admissionv1.WebhookClientConfig) error {
		for _, webhook := range webhooks {
			bundles = append(bundles, webhook.CABundle)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return bundles, nil
}

func (c configurations) Publish(ctx context.Context, bundle []byte) error {
	if c.injected {
		return nil
	}
	return c.each(ctx, func(object client.Object, webhooks []*admissionv1.WebhookClientConfig) error {
		// A strategic patch names only caBundle, so it neither owns nor drops any other field.
		patch := client.StrategicMergeFrom(object.DeepCopyObject().(client.Object))
		stale := false
		for _, webhook := range webhooks {
			if !certs.SameBundle(webhook.CABundle, bundle) {
				webhook.CABundle, stale = bundle, true
			}
		}
		if !stale {
			return nil
		}
		return c.client.Patch(ctx, object, patch)
	})
}
