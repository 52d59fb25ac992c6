// Package imports holds the direction of the module's imports.
package imports

import (
	"os/exec"
	"strings"
	"testing"
)

const module = "lull.dev/lull/"

// under reports whether the path is one of the roots, or lies below one. A root with no dot is of this module.
func under(path string, roots ...string) bool {
	for _, root := range roots {
		if !strings.Contains(root, ".") {
			root = module + root
		}
		if strings.HasPrefix(path+"/", root+"/") {
			return true
		}
	}
	return false
}

func TestImportsPointOneWay(t *testing.T) {
	cloud := []string{"google.golang.org/api", "cloud.google.com", "controller/neg"}
	deciders := []string{"controller/sleep", "controller/activator", "controller/autoscale"}
	barred := map[string][]string{
		"api":                  {"controller", "webhook", "sidecar", "cli", "certs", "test"},
		"internal":             append([]string{"controller/endpoints", "controller/stats", "webhook", "sidecar", "cli", "test"}, deciders...),
		"sidecar":              {"controller", "webhook", "cli", "test", "k8s.io/client-go"},
		"webhook":              {"controller", "cli", "test"},
		"controller":           {"webhook", "cli", "test"},
		"cmd":                  {"test", "controller/internal/clustertest"},
		"cmd/kubectl-lull":     cloud,
		"controller/activator": {"controller/sleep"},
		"controller/cluster":   append([]string{"controller/endpoints", "controller/stats", "controller/wake"}, deciders...),
		"controller/endpoints": append([]string{"controller/stats", "controller/wake"}, deciders...),
		"controller/stats":     append([]string{"controller/endpoints", "controller/wake"}, deciders...),
		"controller/wake":      append([]string{"controller/endpoints", "controller/stats"}, deciders...),
	}
	listing, err := exec.CommandContext(t.Context(), "go", "list", "-f", `{{.ImportPath}} {{join .Deps " "}}`, module+"...").Output()
	if err != nil {
		t.Fatal(err)
	}
	for root, others := range barred {
		found := false
		for line := range strings.Lines(string(listing)) {
			paths := strings.Fields(line)
			if !under(paths[0], root) {
				continue
			}
			found = true
			for _, dependency := range paths[1:] {
				if under(dependency, others...) {
					t.Errorf("%s depends on %s", paths[0], dependency)
				}
			}
		}
		if !found {
			t.Errorf("no package is under %s", root)
		}
	}
}
