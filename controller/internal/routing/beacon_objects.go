package routing

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/api"
	"lull.dev/lull/internal/workload"
)

// BeaconName is the name of the beacon's Service and of its slice.
const BeaconName = "lull-beacon"

// The slice keeps the reach in these annotations.
const (
	reachesOwnAnnotation    = api.Prefix + "reaches-own-node"
	reachesOthersAnnotation = api.Prefix + "reaches-other-nodes"
)

func reachOf(slice *discoveryv1.EndpointSlice) reach {
	return reach{own: slice.Annotations[reachesOwnAnnotation] == "true", others: slice.Annotations[reachesOthersAnnotation] == "true"}
}

func (r reach) annotations() map[string]string {
	return map[string]string{reachesOwnAnnotation: strconv.FormatBool(r.own), reachesOthersAnnotation: strconv.FormatBool(r.others)}
}

// signal is the node port to dial, and the port that an up-to-date node leads to from there.
type signal struct {
	nodePort uint16
	port     int32
	slice    *discoveryv1.EndpointSlice
}

// signal reads the slice, and moves it to the next port if a round is due or the slice leads nowhere. It reads from the API
// server, so the port is this replica's latest or a later one of another replica, which proves just as much.
func (b *Beacon) signal(ctx context.Context, due bool) (at signal, advanced bool, err error) {
	service, err := b.service(ctx)
	if err != nil {
		return at, false, err
	}
	at.nodePort = uint16(service.Spec.Ports[0].NodePort)
	var slice discoveryv1.EndpointSlice
	if err := b.View.Live.Get(ctx, client.ObjectKeyFromObject(service), &slice); client.IgnoreNotFound(err) != nil {
		return at, false, fmt.Errorf("read EndpointSlice %s: %w", BeaconName, err)
	}
	b.survey.reach = b.survey.reach.or(reachOf(&slice))
	at.port, at.slice = firstPort+rand.Int32N(ports), &slice
	if len(slice.Ports) > 0 && slice.Ports[0].Port != nil {
		at.port = *slice.Ports[0].Port
		if !due && b.answers(ctx, &slice) {
			return at, false, nil
		}
		at.port = firstPort + (at.port+1-firstPort)%ports
	}
	next := b.newSlice(service, at.port)
	next.ResourceVersion, at.slice = slice.ResourceVersion, next
	if slice.Name == "" {
		err = b.Client.Create(ctx, next)
	} else {
		err = b.Client.Update(ctx, next)
	}
	if err != nil {
		return at, false, fmt.Errorf("write EndpointSlice %s: %w", BeaconName, err)
	}
	return at, true, nil
}

// storeReach writes to the slice only when an answer has shown something new. If that fails, the next round stores it.
func (b *Beacon) storeReach(ctx context.Context, slice *discoveryv1.EndpointSlice) error {
	if reachOf(slice) == b.survey.reach {
		return nil
	}
	slice.Annotations = b.survey.reach.annotations()
	if err := b.Client.Update(ctx, slice); err != nil {
		return fmt.Errorf("write EndpointSlice %s: %w", BeaconName, err)
	}
	return nil
}

// answers reports whether the replica that wrote the slice is still there.
func (b *Beacon) answers(ctx context.Context, slice *discoveryv1.EndpointSlice) bool {
	return slices.ContainsFunc(Backends([]*discoveryv1.EndpointSlice{slice}, ""), func(writer Backend) bool {
		if writer.AddrPort.Addr() == b.Self.Addr {
			return true
		}
		_, answered := b.Dial(ctx, writer.AddrPort)
		return answered
	})
}

func (b *Beacon) family() corev1.IPFamily {
	if b.Self.Addr.Is6() {
		return corev1.IPv6Protocol
	}
	return corev1.IPv4Protocol
}

// service creates the Service if it is missing. The chart does not, so that a cluster that forbids node ports can still
// install Lull.
func (b *Beacon) service(ctx context.Context) (*corev1.Service, error) {
	service, err := b.View.Service(ctx, client.ObjectKey{Namespace: b.View.Namespace, Name: BeaconName})
	if apierrors.IsNotFound(err) {
		service = &corev1.Service{
			ObjectMeta: metav1.ObjectMeta{
				Namespace: b.View.Namespace, Name: BeaconName, OwnerReferences: []metav1.OwnerReference{b.Owner},
				Labels: map[string]string{api.ExcludeFromBackup: "true"},
			},
			Spec: corev1.ServiceSpec{
				Type: corev1.ServiceTypeNodePort, IPFamilies: []corev1.IPFamily{b.family()}, Ports: []corev1.ServicePort{{Port: firstPort}},
			},
		}
		err = b.Client.Create(ctx, service)
	}
	if err != nil {
		return nil, fmt.Errorf("make Service %s: %w", BeaconName, err)
	}
	if len(service.Spec.Ports) == 0 {
		return nil, errors.New("somebody has removed the port of Service " + BeaconName + "; delete the Service")
	}
	return service, nil
}

func (b *Beacon) newSlice(service *corev1.Service, port int32) *discoveryv1.EndpointSlice {
	return &discoveryv1.EndpointSlice{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: service.Namespace, Name: BeaconName, Annotations: b.survey.reach.annotations(),
			Labels: map[string]string{
				discoveryv1.LabelServiceName: BeaconName, discoveryv1.LabelManagedBy: api.ManagedByBeacon, api.ExcludeFromBackup: "true",
			},
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Service", Name: BeaconName, UID: service.UID}},
		},
		AddressType: discoveryv1.AddressType(b.family()),
		Ports:       []discoveryv1.EndpointPort{{Name: new(""), Protocol: new(corev1.ProtocolTCP), Port: &port}},
		Endpoints: []discoveryv1.Endpoint{
			{Addresses: []string{b.Self.Addr.String()}, Conditions: discoveryv1.EndpointConditions{Ready: new(true)}},
		},
	}
}

// Lead runs in the leader. It starts a round, so that the beacon points here before the last leader's pod goes. It also
// records which nodes cannot be proved, for `kubectl lull check`.
func (b *Beacon) Lead(ctx context.Context) {
	const period = 30 * time.Second
	elected := time.Now()
	for ticks := time.Tick(period); ; {
		b.Ask(elected)
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		}
		if err := errors.Join(b.removeIfOff(ctx), b.recordUnproved(ctx)); err != nil && ctx.Err() == nil {
			b.Log.Error(err, "cannot keep the beacon's objects in step")
		}
	}
}

func (b *Beacon) removeIfOff(ctx context.Context) error {
	service, err := b.View.Service(ctx, client.ObjectKey{Namespace: b.View.Namespace, Name: BeaconName})
	if err == nil && b.Off {
		err = b.Client.Delete(ctx, service.DeepCopy())
	}
	return client.IgnoreNotFound(err)
}

func (b *Beacon) recordUnproved(ctx context.Context) error {
	b.mu.Lock()
	unproved := b.unproved
	b.mu.Unlock()
	if b.Off {
		unproved = "routingProof is off"
	}
	var configMap corev1.ConfigMap
	err := b.View.Cache.Get(ctx, types.NamespacedName{Namespace: b.View.Namespace, Name: workload.ConfigMapName}, &configMap)
	if noted, has := configMap.Annotations[api.Unproved]; err != nil || has && noted == unproved {
		return client.IgnoreNotFound(err)
	}
	b.Log.Info("the nodes that no proof covers have changed", "unproved", unproved)
	patch := client.MergeFrom(configMap.DeepCopy())
	metav1.SetMetaDataAnnotation(&configMap.ObjectMeta, api.Unproved, unproved)
	return b.Client.Patch(ctx, &configMap, patch)
}
