package cluster

import (
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/api"
	"lull.dev/lull/api/settings"
	"lull.dev/lull/internal/limits"
)

func names(d settings.Dependency, ref api.Ref) bool {
	return d.Name == ref.Name && (d.Kind == "" || strings.EqualFold(d.Kind, ref.Kind))
}

// dependsOn is the setting, except that the members of a list that a whole namespace inherits do not
// depend on each other.
func (m *Managed) dependsOn() []settings.Dependency {
	if slices.ContainsFunc(m.Settings.DependsOn, func(d settings.Dependency) bool { return names(d, m.Ref) }) {
		if own, _ := settings.Resolve(nil, nil, m.Annotations); len(own.DependsOn) == 0 {
			return nil
		}
	}
	return m.Settings.DependsOn
}

// Dependencies follows depends-on to its end. The problem, if any, is an unknown name in the workload's own
// list, a cycle through the workload, or too many names; everything else is still returned.
func (v *View) Dependencies(ctx context.Context, root *Managed) (all []*Managed, problem string, err error) {
	seen := map[api.Ref]bool{root.Ref: true}
	lookedUp := map[settings.Dependency][]*Managed{}
	var visit func(m *Managed, path []string) error
	visit = func(m *Managed, path []string) error {
		for _, dependency := range m.dependsOn() {
			found, known := lookedUp[dependency]
			if !known && len(lookedUp) == limits.Dependencies {
				problem = fmt.Sprintf("it leads to more than %d workloads; name fewer", limits.Dependencies)
				return nil
			}
			if !known {
				var err error
				if found, err = v.lookUp(ctx, m.Ref.Namespace, dependency); err != nil {
					return err
				}
				lookedUp[dependency] = found
			}
			if len(found) == 0 && m == root {
				problem = fmt.Sprintf("%q is not a workload in this namespace; correct the name or remove it", dependency)
			}
			for _, next := range found {
				if seen[next.Ref] && next.Ref != root.Ref {
					continue
				}
				path := append(slices.Clone(path), next.Ref.Name)
				if next.Ref == root.Ref {
					problem = "it forms a cycle, " + strings.Join(path, " → ") + ", in which none could sleep first; remove one link"
					continue
				}
				seen[next.Ref] = true
				all = append(all, next)
				if err := visit(next, path); err != nil {
					return err
				}
			}
		}
		return nil
	}
	err = visit(root, []string{root.Ref.Name})
	return all, problem, err
}

// lookUp gives every kind's workload of that name, where the dependency names no kind.
func (v *View) lookUp(ctx context.Context, namespace string, dependency settings.Dependency) ([]*Managed, error) {
	var found []*Managed
	for _, kind := range v.Kinds.All() {
		ref := api.Ref{Namespace: namespace, Kind: kind.Kind, Name: dependency.Name}
		if !names(dependency, ref) {
			continue
		}
		m, err := v.Managed(ctx, ref)
		if err == nil {
			found = append(found, m)
		} else if !apierrors.IsNotFound(err) && !meta.IsNoMatchError(err) {
			return nil, err
		}
	}
	return found, nil
}

func (v *View) dependents(ctx context.Context, of *Managed) ([]*Workload, error) {
	namespace, err := v.namespace(ctx, of.Ref.Namespace)
	if err != nil {
		return nil, err
	}
	narrow := []client.ListOption{client.MatchingFields{byDependency: of.Ref.Name}}
	namesIt := func(d settings.Dependency) bool { return names(d, of.Ref) }
	if inherited, _ := settings.Resolve(v.Defaults, namespace.Annotations, nil); slices.ContainsFunc(inherited.DependsOn, namesIt) {
		narrow = nil
	}
	refs, err := v.findWorkloads(ctx, namespace.Name, narrow...)
	if err != nil {
		return nil, err
	}
	slices.SortFunc(refs, func(a, b api.Ref) int { return strings.Compare(a.Target(), b.Target()) })
	var dependents []*Workload
	for _, ref := range refs {
		m, err := v.Managed(ctx, ref)
		if client.IgnoreNotFound(err) != nil {
			return nil, err
		}
		if err == nil && ref != of.Ref && slices.ContainsFunc(m.dependsOn(), namesIt) {
			dependents = append(dependents, m.Workload)
		}
	}
	return dependents, nil
}

// Related names the workloads that may be next to this one in depends-on, in either direction.
func (v *View) Related(ctx context.Context, w *Workload) []api.Ref {
	refs, _ := v.findWorkloads(ctx, w.Ref.Namespace, client.MatchingFields{byDependency: w.Ref.Name})
	if m, err := v.manage(ctx, w); err == nil {
		for _, dependency := range m.dependsOn() {
			for _, kind := range v.Kinds.All() {
				refs = append(refs, api.Ref{Namespace: w.Ref.Namespace, Kind: kind.Kind, Name: dependency.Name})
			}
		}
	}
	return refs
}
