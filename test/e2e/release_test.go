//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"lull.dev/lull/test/harness"
)

func TestUpgradeFromAnEarlierRelease(t *testing.T) {
	commit := os.Getenv("FROM")
	if commit == "" {
		t.Skip("in another group: it runs with FROM=commit")
	}
	const version = "0.0.1"
	e := harness.Serial(t)
	e.RestoreLullAfterwards()
	source := filepath.Join(t.TempDir(), "source.tar")
	e.Run("git", "archive", "--output", source, "--end-of-options", commit)
	release := buildRelease(e, source, version)
	e.Run("helm", "uninstall", "lull", "--namespace", harness.LullNamespace, "--wait")
	installRelease(e, release, version, "--values", harness.Path("test", "e2e", "values.yaml"))
	e.WaitLull()

	veteran := startVeteran(e)
	requireSidecarOf(e, veteran.Workload, version)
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

// buildRelease runs make dist in a copy of the source, and returns a folder that holds its output alone.
func buildRelease(e *harness.Env, source, version string) string {
	e.T.Helper()
	dir := e.T.TempDir()
	checkout, release := filepath.Join(dir, "checkout"), filepath.Join(dir, "release")
	e.Must(os.Mkdir(checkout, 0o755))
	e.Run("tar", "--extract", "--file", source, "--directory", checkout)
	// Other platforms would need all dependencies compiled again.
	e.Run("make", "--directory", checkout, "dist", "VERSION="+version, "ARCHES="+runtime.GOARCH, "SYSTEMS=linux")
	e.Must(os.Rename(filepath.Join(checkout, "dist", "release"), release))
	e.Must(os.RemoveAll(checkout))
	return release
}

func installRelease(e *harness.Env, release, version string, helmFlags ...string) {
	e.T.Helper()
	e.Lab("load", filepath.Join(release, "lull-image-"+version+".tar"))
	install := e.Command("helm", append([]string{"install", "lull", "lull-" + version + ".tgz", "--namespace", harness.LullNamespace, "--wait"}, helmFlags...)...)
	install.Dir = release
	if output, err := install.CombinedOutput(); err != nil {
		e.T.Fatalf("helm install: %v\n%s", err, output)
	}
}

func requireSidecarOf(e *harness.Env, w *harness.Workload, version string) {
	e.T.Helper()
	if image := w.Pods()[0].Spec.Containers[1].Image; !strings.HasSuffix(image, ":"+version) {
		e.T.Errorf("the sidecar of %s has the image %s, and should be of version %s", w.Name, image, version)
	}
}
