package cli

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"lull.dev/lull/api"
	"lull.dev/lull/api/settings"
	"lull.dev/lull/controller/cluster"
)

// scratchPaths are where no program expects a file to outlive it.
var scratchPaths = []string{"/tmp", "/var/tmp", "/run", "/var/run", "/dev/shm", "/var/cache", "/var/log"}

const keepEmptyDir = "if that holds data, move it to a PersistentVolumeClaim or set " + api.Prefix + "idle-after=never; if not, " + api.Prefix + "volumes=discard ends this warning"

// emptyDirs says which volumes a sleep would empty, or nothing. Most hold scratch files, so they keep nothing awake.
func emptyDirs(m *cluster.Managed) string {
	if m.Settings.Volumes == settings.DiscardVolumes {
		return ""
	}
	var found []string
	for _, container := range m.Template.Spec.Containers {
		for _, mount := range container.VolumeMounts {
			isEmptyDir := slices.ContainsFunc(m.Template.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == mount.Name && v.EmptyDir != nil })
			isScratch := slices.ContainsFunc(scratchPaths, func(scratch string) bool { return strings.HasPrefix(path.Clean(mount.MountPath)+"/", scratch+"/") })
			if named := fmt.Sprintf("%s at %q", mount.Name, mount.MountPath); isEmptyDir && !isScratch && !mount.ReadOnly && !slices.Contains(found, named) {
				found = append(found, named)
			}
		}
	}
	if len(found) == 0 {
		return ""
	}
	return "Each sleep empties its emptyDir " + strings.Join(found, ", and ") + "."
}

func (c *checker) losses(context.Context) (findings []finding, _ error) {
	forecasts, err := c.managed()
	for _, f := range forecasts {
		if f.Loses != "" {
			findings = append(findings, warning(keepEmptyDir, "%s: %s", c.label(f.Workload), f.Loses))
		}
	}
	return findings, err
}
