// Package obstacle says what keeps a workload awake whatever its traffic. The controller acts on that, and the plugin foretells it.
package obstacle

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"lull.dev/lull/api"
	"lull.dev/lull/api/settings"
	"lull.dev/lull/controller/cluster"
	"lull.dev/lull/internal/readers"
	"lull.dev/lull/internal/serviceport"
)

// Verdict is a reason with its explanation. The zero value is "nothing in the way".
type Verdict struct {
	Reason  api.Reason
	Message string
}

// New formats a verdict.
func New(reason api.Reason, format string, args ...any) Verdict {
	return Verdict{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// Found reports whether there is a verdict.
func (v Verdict) Found() bool { return v.Reason != "" }

// LeftAlone reports whether the verdict makes the workload Unmanaged, rather than merely awake.
func (v Verdict) LeftAlone() bool {
	return v.Reason == api.ReasonOptedOut || v.Reason == api.ReasonOwnedElsewhere || v.Reason == api.ReasonScaledToZero
}

// Of gives the first thing in the workload's own objects that rules out sleep, whatever the traffic.
// It does not look at Enabled, so it can also tell what labelling a namespace would do.
func Of(s *cluster.Subject) Verdict {
	for _, check := range []func(*cluster.Subject) Verdict{ownership, badSettings, Volumes, podNetwork, services, rollout} {
		if found := check(s); found.Found() {
			return found
		}
	}
	return Verdict{}
}

// ScaledToZero is the verdict on a zero that is not Lull's.
var ScaledToZero = New(api.ReasonScaledToZero, "Somebody else scaled it to zero, so requests do not wake it. Scale it up to hand it back to Lull.")

func ownership(s *cluster.Subject) Verdict {
	switch {
	case s.OptedOut:
		return New(api.ReasonOptedOut, "It is marked %s=false.", api.Enabled)
	case s.Owner != nil:
		return New(api.ReasonOwnedElsewhere, "%s %s owns it, and would undo a change of replicas. If that kind has a scale subresource, "+
			"add it to the chart's extraKinds, and Lull manages the owner.", s.Owner.Kind, s.Owner.Name)
	case s.HPA != nil && ownedByKEDA(s.HPA):
		return New(api.ReasonOwnedElsewhere, "KEDA scales it, through HorizontalPodAutoscaler %s. Remove the ScaledObject to hand it to Lull.", s.HPA.Name)
	case s.HPA != nil && ptr.Deref(s.HPA.Spec.MinReplicas, 1) == 0:
		return New(api.ReasonOwnedElsewhere, "HorizontalPodAutoscaler %s scales it to zero. Set its minReplicas to 1 to hand that to Lull.", s.HPA.Name)
	case s.SwitchedOff():
		return ScaledToZero
	}
	return Verdict{}
}

func ownedByKEDA(hpa metav1.Object) bool {
	return hpa.GetLabels()["scaledobject.keda.sh/name"] != "" ||
		slices.ContainsFunc(hpa.GetOwnerReferences(), func(o metav1.OwnerReference) bool { return o.Kind == "ScaledObject" })
}

func badSettings(s *cluster.Subject) Verdict {
	if len(s.Problems) == 0 {
		return Verdict{}
	}
	texts := make([]string, len(s.Problems))
	for i, problem := range s.Problems {
		texts[i] = problem.String()
	}
	return invalid("%.900s", strings.Join(texts, "; "))
}

// Volumes says whether a scale-down would delete data.
func Volumes(s *cluster.Subject) Verdict {
	if s.LosesVolumes {
		return New(api.ReasonUnsupported, "Scaling down would delete its volumes, so Lull never does. "+
			"Set persistentVolumeClaimRetentionPolicy.whenScaled to Retain to let it sleep.")
	}
	for _, volume := range s.Template.Spec.Volumes {
		if volume.Ephemeral != nil && s.Settings.Volumes != settings.DiscardVolumes {
			return New(api.ReasonUnsupported, "A sleep would delete the claim of its ephemeral volume %s. "+
				"If nothing there needs to be kept, set %svolumes: discard.", volume.Name, api.Prefix)
		}
	}
	return Verdict{}
}

func rollout(s *cluster.Subject) Verdict {
	if s.Suspended() || !s.RollingOut(s.Pods) {
		return Verdict{}
	}
	return New(api.ReasonRollingOut, "Pods of an earlier template still run, and a wake would start only the latest. It can sleep once the "+
		"rollout is finished or undone: see `kubectl rollout status -n %s %s`.", s.Ref.Namespace, s.Ref.Target())
}

// FromAPIServer says whether the API server calls the workload. It would not wait for a wake, and the wake may need it to.
func FromAPIServer(ctx context.Context, view *cluster.View, s *cluster.Subject) (Verdict, error) {
	for _, service := range s.Services {
		caller, err := view.APICaller(ctx, service)
		if err != nil {
			return Verdict{}, err
		}
		if caller != "" {
			return New(api.ReasonUnsupported, "The API server calls Service %s for %s. It would not wait for a wake, "+
				"and might refuse the very pod that the wake creates.", service.Name, caller), nil
		}
	}
	return Verdict{}, nil
}

func podNetwork(s *cluster.Subject) Verdict {
	if s.Template.Spec.HostNetwork {
		return New(api.ReasonUnsupported, "Its pods use the host's network, where the sidecar cannot tell their traffic from the node's.")
	}
	if mesh := meshOf(s); mesh != "" {
		return New(api.ReasonUnsupported, "It is in a service mesh (%s), whose traffic Lull can neither measure nor hold. "+
			"Take it out of the mesh to let it sleep, or mark it %s=false.", mesh, api.Enabled)
	}
	return Verdict{}
}

// meshOf also reads what asks for injection, since a sleeping workload has no pod to show it.
func meshOf(s *cluster.Subject) string {
	mesh := meshOfPod(s.NamespaceLabels, &s.Template.ObjectMeta, &s.Template.Spec)
	for _, pod := range s.Pods {
		mesh = cmp.Or(mesh, meshOfPod(s.NamespaceLabels, &pod.ObjectMeta, &pod.Spec))
	}
	return mesh
}

func meshOfPod(namespace map[string]string, pod *metav1.ObjectMeta, spec *corev1.PodSpec) string {
	const dataplane, inject = readers.Dataplane, "sidecar.istio.io/inject"
	const kuma, consul = "kuma.io/sidecar-injection", "consul.hashicorp.com/connect-inject"
	isOn := func(text string) bool { on, _ := api.ParseBool(text); return on }
	switch {
	case cluster.HasContainer(spec, "istio-proxy"), pod.Labels[inject] == "true",
		namespace["istio-injection"] == "enabled" && pod.Labels[inject] != "false" && pod.Annotations[inject] != "false":
		return "Istio's sidecar"
	case cluster.HasContainer(spec, "linkerd-proxy"), pod.Annotations["linkerd.io/inject"] == "enabled":
		return "Linkerd's sidecar"
	case pod.Labels[dataplane] == "ambient", pod.Annotations["ambient.istio.io/redirection"] == "enabled",
		namespace[dataplane] == "ambient" && pod.Labels[dataplane] != "none":
		return "Istio's ambient mode"
	case cluster.HasContainer(spec, "kuma-sidecar"), isOn(cmp.Or(pod.Labels[kuma], pod.Annotations[kuma], namespace[kuma])):
		return "Kuma's sidecar"
	case cluster.HasContainer(spec, "consul-dataplane"), cluster.HasContainer(spec, "consul-connect-inject-init"), isOn(pod.Annotations[consul]):
		return "Consul's sidecar"
	}
	return ""
}

func services(s *cluster.Subject) Verdict {
	declared := cluster.Ports(&s.Template.Spec)
	wakeable := len(s.Dependents) > 0 || len(s.Settings.AwakeDuring) > 0
	for _, service := range s.Services {
		// A headless Service for scrapers has no client to strand, and no target while there is no pod.
		if service.Spec.ClusterIP == corev1.ClusterIPNone && len(service.Spec.Ports) > 0 &&
			!slices.ContainsFunc(service.Spec.Ports, func(port corev1.ServicePort) bool { return serviceport.ServesClients(port, declared) }) {
			continue
		}
		// Behind a headless Service, depends-on does the waking.
		if slices.Contains(s.Settings.IgnoreServices, service.Name) || service.Spec.ClusterIP == corev1.ClusterIPNone && len(s.Dependents) > 0 {
			continue
		}
		if why := cannotStandIn(s, service); why != "" {
			return cannotWake(s, service, why)
		}
		wakeable = wakeable || slices.ContainsFunc(service.Spec.Ports, func(port corev1.ServicePort) bool {
			return !s.IgnoresPort(port) && serviceport.ServesClients(port, declared)
		})
	}
	if !wakeable {
		return New(api.ReasonNoService, "No Service leads to it, but for ports that are ignored or are named for metrics or health, so nothing could wake it. "+
			"Add one, name it in another workload's %sdepends-on, or give it %[1]sawake-during.", api.Prefix)
	}
	return Verdict{}
}

func cannotWake(s *cluster.Subject, service *corev1.Service, why string) Verdict {
	return New(api.ReasonUnsupported, "Service %s cannot wake it: %s. If that Service need not wake it, set %signore-services: %s.",
		service.Name, why, api.Prefix, strings.Join(append(slices.Clone(s.Settings.IgnoreServices), service.Name), ","))
}

// FromReaders says whether an ingress controller or a load balancer in front of the workload would miss the activator.
func FromReaders(ctx context.Context, finder *readers.Finder, s *cluster.Subject) (Verdict, error) {
	for _, service := range s.WakeServices() {
		why, err := finder.Problem(ctx, service)
		if err != nil {
			return Verdict{}, err
		}
		if why != "" {
			return cannotWake(s, service, why), nil
		}
	}
	return Verdict{}, nil
}

func cannotStandIn(s *cluster.Subject, service *corev1.Service) string {
	spec := &service.Spec
	switch {
	case spec.ClusterIP == corev1.ClusterIPNone:
		return "it is headless, so its clients dial pods directly (" + api.Prefix + "depends-on on those clients wakes it instead)"
	case spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal:
		return "with externalTrafficPolicy: Local, nodes that run no activator would drop its traffic; use Cluster"
	case ptr.Deref(spec.InternalTrafficPolicy, "") == corev1.ServiceInternalTrafficPolicyLocal:
		return "with internalTrafficPolicy: Local, nodes that run no activator would drop its traffic; use Cluster"
	case spec.PublishNotReadyAddresses:
		return "with publishNotReadyAddresses, it sends clients to pods that are stopping or have not started"
	case hasGKENEGs(service):
		return "GKE's own controller keeps its NEGs, and may not attach the activator; ask for them with " + api.NEG + " instead"
	}
	for _, port := range spec.Ports {
		if !serviceport.IsTCP(port) && !s.IgnoresPort(port) {
			return fmt.Sprintf("port %d is %s, and only TCP can be held (%signore-ports leaves out one port)", port.Port, port.Protocol, api.Prefix)
		}
	}
	return ""
}

func hasGKENEGs(service *corev1.Service) bool {
	var status struct {
		Groups map[string]string `json:"network_endpoint_groups"`
	}
	text := service.Annotations["cloud.google.com/neg-status"]
	if text != "" && json.Unmarshal([]byte(text), &status) != nil {
		return true
	}
	delete(status.Groups, "0") // an L4 load balancer's, whose endpoints are nodes
	return len(status.Groups) > 0
}
