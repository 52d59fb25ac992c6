package openshift

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"lull.dev/lull/api"
	"lull.dev/lull/controller/internal/runtime"
)

// `oc idle` annotates first and scales afterwards. A target that is awake so soon after the idling may be
// about to go to zero, and would be stranded there if it left the list.
const (
	settleTime  = 5 * time.Second
	settleCheck = 250 * time.Millisecond
)

// Unidler wakes idled Services. A nil one, which stands for the feature being off, finds none idled.
type Unidler struct {
	writer client.Writer
	live   client.Reader
	// watched holds NeedPods Events and the metadata of Endpoints.
	watched client.Reader
	scaler  scaler
	events  record.EventRecorder
	leading func() bool
	now     func() time.Time

	observers runtime.Listeners[types.NamespacedName]

	mu sync.Mutex // covers all below
	// signals outlast their Events, so that a failing target is retried for as long as it takes.
	signals map[types.NamespacedName]signal
	warned  map[types.NamespacedName]string
	enqueue func(types.NamespacedName) // nil until the controller starts
}

// signal is a reason to wake a Service.
type signal struct {
	at time.Time
	// held says that the activator holds a connection now, which wakes the Service whatever the timestamps say.
	held bool
}

// Idled reports whether the Service or its Endpoints carry annotations by which it can be woken.
func (u *Unidler) Idled(service *corev1.Service) bool {
	if u == nil {
		return false
	}
	endpoints := metadataOf("Endpoints")
	return Idled(service) ||
		u.watched.Get(context.Background(), client.ObjectKeyFromObject(service), endpoints) == nil && wakeable(endpoints.Annotations)
}

// Wake starts to wake an idled Service, on any replica. It returns at once; failures are retried until
// every target is awake or gone.
func (u *Unidler) Wake(_ context.Context, service types.NamespacedName) error {
	if u == nil {
		return errors.New("OpenShift's idling is off: set openshift.enabled")
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	_, underWay := u.signals[service]
	u.signals[service] = signal{at: u.now(), held: true}
	if !underWay && u.enqueue != nil {
		u.enqueue(service)
	}
	return nil
}

// OnChange calls observe, which must not block, whenever Idled may have changed for a Service.
func (u *Unidler) OnChange(observe func(types.NamespacedName)) {
	if u == nil {
		return
	}
	u.observers.Add(observe)
}

func metadataOf(kind string) *metav1.PartialObjectMetadata {
	return &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: kind}}
}

// idledRecord is a Service or its Endpoints, with the idling that it records.
type idledRecord struct {
	object *metav1.PartialObjectMetadata
	*idling
}

// Reconcile answers the latest signal for one Service. After an error it is retried with backoff.
func (u *Unidler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	key := request.NamespacedName
	s, err := u.signal(ctx, key)
	if err != nil || s.at.IsZero() && !u.leading() {
		return reconcile.Result{}, err
	}
	service, records, err := u.read(ctx, key)
	if err != nil {
		return reconcile.Result{}, err
	}
	if s.held {
		// From here on the signal is for the idling that was just read, and not for a later one.
		pinned := signal{at: s.at}
		for _, c := range records {
			if c.at.After(pinned.at) {
				pinned.at = c.at
			}
		}
		u.replace(key, s, pinned)
		s = pinned
	}
	records = slices.DeleteFunc(records, func(c idledRecord) bool { return !c.answers(s.at) })
	remains, err := u.unidle(ctx, service, records)
	switch {
	case err != nil:
		return reconcile.Result{}, fmt.Errorf("wake Service %s: %w", key, err)
	case remains || !u.replace(key, s, signal{}):
		return reconcile.Result{RequeueAfter: settleCheck}, nil
	}
	return reconcile.Result{}, nil
}

// signal returns the latest for the Service. Only the leader listens to Events.
func (u *Unidler) signal(ctx context.Context, key types.NamespacedName) (signal, error) {
	var events corev1.EventList
	if u.leading() {
		if err := u.watched.List(ctx, &events, client.MatchingFields{byService: key.String()}); err != nil {
			return signal{}, fmt.Errorf("list the %s Events of Service %s: %w", NeedPods, key, err)
		}
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	s := u.signals[key]
	for i := range events.Items {
		if at := lastSeen(&events.Items[i]); at.After(s.at) {
			s.at = at
			u.signals[key] = s
		}
	}
	return s, nil
}

// replace swaps the Service's signal, unless a newer one has come.
func (u *Unidler) replace(key types.NamespacedName, old, next signal) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.signals[key] != old {
		return false
	}
	if u.signals[key] = next; next.at.IsZero() {
		delete(u.signals, key)
	}
	return true
}

// read goes to the API server: a signal can overtake the watch that brings the annotations.
func (u *Unidler) read(ctx context.Context, key types.NamespacedName) (*corev1.ObjectReference, []idledRecord, error) {
	service := &corev1.ObjectReference{APIVersion: "v1", Kind: "Service", Namespace: key.Namespace, Name: key.Name}
	var records []idledRecord
	var malformed string
	for _, kind := range []string{"Service", "Endpoints"} {
		object := metadataOf(kind)
		if err := u.live.Get(ctx, key, object); client.IgnoreNotFound(err) != nil {
			return nil, nil, fmt.Errorf("read %s %s: %w", kind, key, err)
		}
		object.TypeMeta = metadataOf(kind).TypeMeta
		if kind == "Service" {
			service.UID = object.UID
		}
		if record, err := parse(object.Annotations); err != nil {
			malformed += fmt.Sprintf("On the %s, %v. ", kind, err)
		} else if record != nil {
			records = append(records, idledRecord{object, record})
		}
	}
	u.warnOnce(service, malformed)
	return service, records, nil
}

func (u *Unidler) warnOnce(service *corev1.ObjectReference, problem string) {
	key := types.NamespacedName{Namespace: service.Namespace, Name: service.Name}
	u.mu.Lock()
	defer u.mu.Unlock()
	if problem == "" {
		delete(u.warned, key)
	} else if u.warned[key] != problem {
		u.warned[key] = problem
		u.events.Eventf(service, corev1.EventTypeWarning, string(api.ReasonInvalidSetting),
			"%sLull cannot wake its workloads: correct the annotation, or scale them up and remove it.", problem)
	}
}

// unidle restores every target once, and leaves in each record only the targets that need another pass.
func (u *Unidler) unidle(ctx context.Context, service *corev1.ObjectReference, records []idledRecord) (remains bool, _ error) {
	var errs []error
	done := map[target]bool{}
	for _, c := range records {
		settled := u.now().Sub(c.at).Abs() > settleTime
		left := slices.DeleteFunc(slices.Clone(c.targets), func(t target) bool {
			if _, tried := done[t]; tried {
				return done[t]
			}
			result, err := u.scaler.restore(ctx, service.Namespace, t, settled)
			if err != nil {
				errs = append(errs, err)
				u.events.Eventf(service, corev1.EventTypeWarning, string(api.ReasonWaking), "Could not %.800v. Lull keeps trying.", err)
			} else if result == restored {
				u.events.Eventf(service, corev1.EventTypeNormal, string(api.ReasonWaking), "Scaled %s back to %d, as before `oc idle`.",
					t, max(t.Replicas, 1))
			}
			done[t] = result == gone || result == restored || result == awake && settled
			return done[t]
		})
		remains = remains || len(left) > 0
		errs = append(errs, u.writeBack(ctx, c, left))
	}
	return remains, errors.Join(errs...)
}

// writeBack fails with a conflict if the object has changed, as it has if it was idled again.
func (u *Unidler) writeBack(ctx context.Context, c idledRecord, left []target) error {
	after := c.object.DeepCopy()
	switch len(left) {
	case 0:
		delete(after.Annotations, IdledAt)
		delete(after.Annotations, UnidleTargets)
	case len(c.targets):
		return nil
	default:
		list, err := json.Marshal(left)
		if err != nil {
			return err
		}
		after.Annotations[UnidleTargets] = string(list)
	}
	patch := client.MergeFromWithOptions(c.object, client.MergeFromWithOptimisticLock{})
	if err := u.writer.Patch(ctx, after, patch); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("update the annotations of its %s: %w", c.object.Kind, err)
	}
	return nil
}
