//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"lull.dev/lull/test/harness"
)

func TestUpgradeFromAnEarlierRelease(t *testing.T) {
	commit := os.Getenv("FROM")
	if commit == "" {
		t.Skip("in another group: it runs with FROM=commit")
	}
	e := harness.Serial(t)
	e.InstallCommit(commit)

	veteran := startVeteran(e)
	requireSidecarOf(e, veteran.Workload, harness.EarlierVersion)
	calls, rested, requireRested := startSleepers(e, harness.Replicas(2))

	veteran.proveHeard()
	calls.StopClean()
	requireRested()
	rested.Get("/")
	rested.WaitReady(2)
	requireSidecarOf(e, rested, "dev")
	rested.WaitAsleep()
}

// packCheckout archives the work tree as it stands, committed or not.
func packCheckout(e *harness.Env) string {
	source := filepath.Join(e.T.TempDir(), "source.tar")
	e.Run("tar", "--create", "--file", source, "--exclude=./dist", "--exclude=./.git", ".")
	return source
}

func requireSidecarOf(e *harness.Env, w *harness.Workload, version string) {
	e.T.Helper()
	if image := w.Pods()[0].Spec.Containers[1].Image; !strings.HasSuffix(image, ":"+version) {
		e.T.Errorf("the sidecar of %s has the image %s, and should be of version %s", w.Name, image, version)
	}
}
