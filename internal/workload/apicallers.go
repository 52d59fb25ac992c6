package workload

import (
	"context"
	"errors"
	"fmt"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// APICaller is a kind of object that makes the API server call a Service.
type APICaller struct {
	Kind   string
	Object client.Object
	list   client.ObjectList
}

// APICallers lists those kinds. Their objects name a type, and nothing may be read into them.
var APICallers = []APICaller{
	{"MutatingWebhookConfiguration", &admissionv1.MutatingWebhookConfiguration{}, &admissionv1.MutatingWebhookConfigurationList{}},
	{"ValidatingWebhookConfiguration", &admissionv1.ValidatingWebhookConfiguration{}, &admissionv1.ValidatingWebhookConfigurationList{}},
	{"CustomResourceDefinition", &apiextensionsv1.CustomResourceDefinition{}, &apiextensionsv1.CustomResourceDefinitionList{}},
	{"APIService", &apiregistrationv1.APIService{}, &apiregistrationv1.APIServiceList{}},
}

// AddAPICallers adds the kinds that client-go's scheme lacks.
func AddAPICallers(scheme *runtime.Scheme) error {
	return errors.Join(apiextensionsv1.AddToScheme(scheme), apiregistrationv1.AddToScheme(scheme))
}

// IndexAPICallers adds the indexes that View.APICaller needs.
func IndexAPICallers(ctx context.Context, indexer client.FieldIndexer) error {
	for _, caller := range APICallers {
		if err := indexer.IndexField(ctx, caller.Object, byService, func(object client.Object) (keys []string) {
			for _, key := range CalledServices(object) {
				keys = append(keys, key.String())
			}
			return keys
		}); err != nil {
			return fmt.Errorf("index %s by Service: %w", caller.Kind, err)
		}
	}
	return nil
}

// CalledServices names the Services that the object makes the API server call.
func CalledServices(object client.Object) (keys []client.ObjectKey) {
	addWebhook := func(config admissionv1.WebhookClientConfig) {
		if s := config.Service; s != nil {
			keys = append(keys, client.ObjectKey{Namespace: s.Namespace, Name: s.Name})
		}
	}
	switch o := object.(type) {
	case *admissionv1.MutatingWebhookConfiguration:
		for _, webhook := range o.Webhooks {
			addWebhook(webhook.ClientConfig)
		}
	case *admissionv1.ValidatingWebhookConfiguration:
		for _, webhook := range o.Webhooks {
			addWebhook(webhook.ClientConfig)
		}
	case *apiextensionsv1.CustomResourceDefinition:
		if c := o.Spec.Conversion; c != nil && c.Webhook != nil && c.Webhook.ClientConfig != nil && c.Webhook.ClientConfig.Service != nil {
			s := c.Webhook.ClientConfig.Service
			keys = append(keys, client.ObjectKey{Namespace: s.Namespace, Name: s.Name})
		}
	case *apiregistrationv1.APIService:
		if s := o.Spec.Service; s != nil {
			keys = append(keys, client.ObjectKey{Namespace: s.Namespace, Name: s.Name})
		}
	}
	return keys
}

// APICaller names an object that makes the API server call the Service, as "Kind name", or is empty.
func (v *View) APICaller(ctx context.Context, service *corev1.Service) (string, error) {
	calling := []client.ListOption{client.MatchingFields{byService: client.ObjectKeyFromObject(service).String()}, shared}
	for _, caller := range APICallers {
		var names []string
		list := caller.list.DeepCopyObject().(client.ObjectList)
		err := v.Cache.List(ctx, list, calling...)
		if err == nil {
			err = meta.EachListItem(list, func(item runtime.Object) error {
				names = append(names, item.(client.Object).GetName())
				return nil
			})
		}
		if err != nil {
			return "", fmt.Errorf("list %s: %w", caller.Kind, err)
		}
		if len(names) > 0 {
			return caller.Kind + " " + slices.Min(names), nil
		}
	}
	return "", nil
}
