package harness

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"runtime"

	"sigs.k8s.io/yaml"
)

// EarlierVersion is the version that InstallCommit gives its release.
const EarlierVersion = "0.0.1"

// InstallCommit puts the release of an earlier commit in the place of the work tree's, until the test ends or upgrades it.
func (e *Env) InstallCommit(commit string) {
	e.T.Helper()
	e.RestoreLullAfterwards()
	source := filepath.Join(e.T.TempDir(), "source.tar")
	e.Run("git", "archive", "--output", source, "--end-of-options", commit)
	release := e.buildRelease(source, EarlierVersion)
	e.Run("helm", "uninstall", "lull", "--namespace", LullNamespace, "--wait")
	e.Lab("load", filepath.Join(release, "lull-image-"+EarlierVersion+".tar"))
	e.Run("helm", "install", "lull", filepath.Join(release, "lull-"+EarlierVersion+".tgz"), "--namespace", LullNamespace, "--wait",
		"--values", e.valuesKnownTo(commit))
	e.WaitLull()
}

// valuesKnownTo writes the part of test/e2e/values.yaml that the commit's chart has. Its schema refuses the rest.
func (e *Env) valuesKnownTo(commit string) string {
	e.T.Helper()
	today, err := os.ReadFile(Path("test", "e2e", "values.yaml"))
	e.Must(err)
	var values, known map[string]json.RawMessage
	e.Must(yaml.Unmarshal(today, &values))
	e.Must(yaml.Unmarshal([]byte(e.Run("git", "show", "--end-of-options", commit+":charts/lull/values.yaml")), &known))
	maps.DeleteFunc(values, func(key string, _ json.RawMessage) bool { return known[key] == nil })
	kept, err := yaml.Marshal(values)
	e.Must(err)
	file := filepath.Join(e.T.TempDir(), "values.yaml")
	e.Must(os.WriteFile(file, kept, 0o600))
	return file
}

// buildRelease runs make dist in a copy of the source, and returns a folder that holds its output alone.
func (e *Env) buildRelease(source, version string) string {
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
