package openshift

import (
	"context"
	"encoding/json"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/api"
)

// usualKinds need no discovery, and are found even where the entry gives no group or an obsolete one.
var usualKinds = map[string]schema.GroupVersionResource{
	"Deployment":            {Group: "apps", Version: "v1", Resource: "deployments"},
	"StatefulSet":           {Group: "apps", Version: "v1", Resource: "statefulsets"},
	"ReplicaSet":            {Group: "apps", Version: "v1", Resource: "replicasets"},
	"ReplicationController": {Version: "v1", Resource: "replicationcontrollers"},
	"DeploymentConfig":      {Group: "apps.openshift.io", Version: "v1", Resource: "deploymentconfigs"},
}

// outcome is what became of a target.
type outcome int

const (
	failed outcome = iota
	gone
	awake
	restored
)

// scaler reaches workloads of any kind.
type scaler struct {
	rest   rest.Interface
	mapper meta.RESTMapper
}

// scale is what autoscaling/v1 and a DeploymentConfig's older Scale have in common.
type scale struct {
	Metadata metav1.ObjectMeta `json:"metadata"`
	Spec     struct {
		Replicas int32 `json:"replicas"`
	} `json:"spec"`
}

// locator points a request at one workload.
type locator func(*rest.Request) *rest.Request

func (s scaler) locate(namespace string, t target) (locator, error) {
	kind := t.groupKind()
	resource, usual := usualKinds[t.Kind]
	if !usual || kind.Group != resource.Group && kind.Group != "" && kind.Group != "extensions" {
		mapping, err := s.mapper.RESTMapping(kind)
		if err != nil {
			return nil, err
		}
		resource = mapping.Resource
	}
	root := "/apis/" + resource.Group
	if resource.Group == "" {
		root = "/api"
	}
	return func(request *rest.Request) *rest.Request {
		return request.AbsPath(root, resource.Version).Namespace(namespace).Resource(resource.Resource).Name(t.Name).SetHeader("Accept", "application/json")
	}, nil
}

// restore scales a target up if it is at zero, and then removes its annotations. One that is awake keeps
// them while `oc idle` may still be at work on it.
func (s scaler) restore(ctx context.Context, namespace string, t target, settled bool) (outcome, error) {
	at, err := s.locate(namespace, t)
	var current scale
	if err == nil {
		err = read(at(s.rest.Get()).Suffix("scale").Do(ctx), &current)
	}
	if apierrors.IsNotFound(err) || meta.IsNoMatchError(err) {
		return gone, nil
	} else if err != nil {
		return failed, fmt.Errorf("read the scale of %s: %w", t, err)
	}
	patch := func(body string, subresource ...string) error {
		request := at(s.rest.Patch(types.MergePatchType)).Suffix(subresource...).Param("fieldManager", api.FieldManager)
		return client.IgnoreNotFound(request.Body([]byte(body)).Do(ctx).Error())
	}
	result := awake
	if current.Spec.Replicas == 0 {
		body := fmt.Sprintf(`{"metadata":{"resourceVersion":%q},"spec":{"replicas":%d}}`, current.Metadata.ResourceVersion, max(t.Replicas, 1))
		if err := patch(body, "scale"); err != nil {
			return failed, fmt.Errorf("scale %s to %d: %w", t, max(t.Replicas, 1), err)
		}
		result = restored
	}
	if result == restored || settled {
		if err := patch(fmt.Sprintf(`{"metadata":{"annotations":{%q:null,%q:null}}}`, IdledAt, PreviousScale)); err != nil {
			return failed, fmt.Errorf("remove the idling annotations of %s: %w", t, err)
		}
	}
	return result, nil
}

func read(result rest.Result, into *scale) error {
	if err := result.Error(); err != nil {
		return err
	}
	body, _ := result.Raw() // its error is the one above
	return json.Unmarshal(body, into)
}
