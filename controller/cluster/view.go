// Package cluster is the controller's read model: workloads of any managed kind, with their settings, pods
// and Services, over trimmed caches. What it returns shares memory with the cache, and must not be changed.
package cluster

import (
	"context"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/api"
	"lull.dev/lull/api/settings"
	"lull.dev/lull/api/v1alpha1"
	"lull.dev/lull/internal/kinds"
)

// The chart's ConfigMap owns what Lull makes in its own namespace. Its annotation says that Lull is being
// uninstalled; it holds a deadline, so that an uninstall that was given up does not leave Lull off for good.
const (
	AnchorName   = "lull"
	LeavingUntil = api.Prefix + "leaving-until"
)

// ComponentLabels select the controller's own pods.
var ComponentLabels = map[string]string{"app.kubernetes.io/name": "lull", "app.kubernetes.io/component": "controller"}

// View reads the cluster.
type View struct {
	// Cache has the indexes of Index, and holds objects as Trim leaves them.
	Cache client.Reader
	// Live reads from the API server.
	Live client.Reader
	// REST reaches the scale subresource of any kind. It has no base path.
	REST rest.Interface
	// Namespace is Lull's own.
	Namespace string
	Defaults  settings.Defaults
	Kinds     kinds.Extra

	scales sync.Map // api.Ref → *scale, for the extra kinds
}

const shared = client.UnsafeDisableDeepCopy

// Leaving reports whether Lull is being uninstalled.
func (v *View) Leaving() bool {
	var anchor corev1.ConfigMap
	if v.Cache.Get(context.Background(), client.ObjectKey{Namespace: v.Namespace, Name: AnchorName}, &anchor, shared) != nil {
		return false
	}
	until, err := time.Parse(time.RFC3339, anchor.Annotations[LeavingUntil])
	return err == nil && time.Now().Before(until)
}

// Managed is a workload with its effective settings.
type Managed struct {
	*Workload
	// Enabled says that the Namespace has opted in, and that Lull is not leaving.
	Enabled bool
	// OptedOut says that the workload keeps itself out.
	OptedOut        bool
	NamespaceLabels map[string]string
	Settings        settings.Settings
	Problems        []settings.Problem
}

// Stopped reports whether the workload is to stay at zero.
func (m *Managed) Stopped() bool { return m.Enabled && !m.OptedOut && m.Settings.Stopped }

// Managed reads a workload and resolves its settings. A workload that is gone gives a NotFound error.
func (v *View) Managed(ctx context.Context, ref api.Ref) (*Managed, error) {
	w, err := v.Workload(ctx, ref)
	if err != nil {
		return nil, err
	}
	return v.manage(ctx, w)
}

// LiveManaged is Managed, with the workload read from the API server.
func (v *View) LiveManaged(ctx context.Context, ref api.Ref) (*Managed, error) {
	w, err := v.LiveWorkload(ctx, ref)
	if err != nil {
		return nil, err
	}
	return v.manage(ctx, w)
}

func (v *View) manage(ctx context.Context, w *Workload) (*Managed, error) {
	namespace, err := v.namespace(ctx, w.Ref.Namespace)
	if err != nil {
		return nil, err
	}
	m := Manage(w, namespace, v.Defaults)
	// The webhook leaves these two out, so their pods could never report.
	if v.Leaving() || namespace.Name == v.Namespace || namespace.Name == "kube-system" {
		m.Enabled = false
	}
	return m, nil
}

// Manage resolves a workload's settings.
func Manage(w *Workload, namespace *corev1.Namespace, defaults settings.Defaults) *Managed {
	m := &Managed{
		Workload: w, NamespaceLabels: namespace.Labels,
		Enabled:  api.NamespaceEnabled(namespace.Labels) && namespace.DeletionTimestamp == nil,
		OptedOut: api.OptedOut(w.Labels, w.Annotations),
	}
	m.Settings, m.Problems = settings.Resolve(defaults, namespace.Annotations, w.Annotations)
	return m
}

// Sleeper returns the workload's Sleeper, or nil.
func (v *View) Sleeper(ctx context.Context, ref api.Ref) *v1alpha1.Sleeper {
	var sleeper v1alpha1.Sleeper
	if v.Cache.Get(ctx, client.ObjectKey{Namespace: ref.Namespace, Name: ref.SleeperName()}, &sleeper, shared) != nil {
		return nil
	}
	return &sleeper
}

func (v *View) namespace(ctx context.Context, name string) (*corev1.Namespace, error) {
	var namespace corev1.Namespace
	if err := v.Cache.Get(ctx, client.ObjectKey{Name: name}, &namespace, shared); err != nil {
		// Not wrapped: a Namespace that the cache lacks must not read as a workload that is gone.
		return nil, fmt.Errorf("read Namespace %s: %v", name, err)
	}
	return &namespace, nil
}

func pointers[T any](items []T) []*T {
	all := make([]*T, len(items))
	for i := range items {
		all[i] = &items[i]
	}
	return all
}
