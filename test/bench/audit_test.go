//go:build bench

package bench

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"time"

	"lull.dev/lull/test/harness"
)

// scaleArrivals gives the time at which the API server first received a request to scale each of the namespace's
// workloads. It comes from the lab's audit log, so it does not rest on Lull's own word.
func scaleArrivals(e *harness.Env) map[string]time.Time {
	log, err := os.ReadFile(filepath.Join(os.Getenv("LAB_DIR"), "log", "scales.json"))
	e.Must(err)
	first := map[string]time.Time{}
	for line := range bytes.Lines(log) {
		var request struct {
			ObjectRef                struct{ Namespace, Name string }
			RequestReceivedTimestamp time.Time
		}
		e.Must(json.Unmarshal(line, &request))
		if _, seen := first[request.ObjectRef.Name]; !seen && request.ObjectRef.Namespace == e.Namespace {
			first[request.ObjectRef.Name] = request.RequestReceivedTimestamp
		}
	}
	return first
}
