// Package depends follows depends-on through the workloads of one namespace.
package depends

import (
	"fmt"
	"slices"
	"strings"

	"lull.dev/lull/api"
	"lull.dev/lull/api/settings"
	"lull.dev/lull/internal/limits"
)

// Node is a workload, with what it depends on directly.
type Node struct {
	Ref api.Ref
	On  []settings.Dependency
}

// Names reports whether the dependency means this workload.
func Names(d settings.Dependency, ref api.Ref) bool {
	return d.Name == ref.Name && (d.Kind == "" || strings.EqualFold(d.Kind, ref.Kind))
}

// Follow gives all that root depends on, directly or not. The problem, if any, is an unknown name in root's own list, a
// cycle through root, or too many names; everything else is still returned.
func Follow(root Node, lookUp func(settings.Dependency) ([]Node, error)) (all []api.Ref, problem string, err error) {
	w := walk{root: root.Ref, lookUp: lookUp, found: map[settings.Dependency][]Node{}, seen: map[api.Ref]bool{}}
	err = w.visit(root, []string{root.Ref.Name})
	return w.all, w.problem, err
}

type walk struct {
	root    api.Ref
	lookUp  func(settings.Dependency) ([]Node, error)
	found   map[settings.Dependency][]Node
	seen    map[api.Ref]bool
	all     []api.Ref
	problem string
}

func (w *walk) visit(from Node, path []string) (err error) {
	for _, dependency := range from.On {
		found, known := w.found[dependency]
		if !known && len(w.found) == limits.Dependencies {
			w.problem = fmt.Sprintf("it leads to more than %d workloads; name fewer", limits.Dependencies)
			return nil
		}
		if !known {
			if found, err = w.lookUp(dependency); err != nil {
				return err
			}
			w.found[dependency] = found
		}
		if len(found) == 0 && from.Ref == w.root {
			w.problem = fmt.Sprintf("%q is not a workload in this namespace; correct the name or remove it", dependency)
		}
		for _, next := range found {
			if w.seen[next.Ref] {
				continue
			}
			path := append(slices.Clone(path), next.Ref.Name)
			if next.Ref == w.root {
				w.problem = "it forms a cycle, " + strings.Join(path, " → ") + ", in which none could sleep first; remove one link"
				continue
			}
			w.seen[next.Ref] = true
			w.all = append(w.all, next.Ref)
			if err := w.visit(next, path); err != nil {
				return err
			}
		}
	}
	return nil
}
