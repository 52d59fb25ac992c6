//go:build e2e

package e2e

import (
	"testing"

	"lull.dev/lull/test/harness"
)

// Getting started begins on a cluster without Lull, and leaves the sleeper that the guide to removing Lull begins with.
func TestGettingStartedAndRemovingLull(t *testing.T) {
	harness.Long(t)
	e := harness.Serial(t)
	e.RestoreLullAfterwards()
	e.Run("helm", "uninstall", "lull", "--namespace", harness.LullNamespace, "--wait")
	e.T.Cleanup(func() { e.Run("kubectl", "delete", "namespace", "tutorial", "--ignore-not-found", "--wait=false") })
	e.FollowGuide("docs/getting-started.md")
	e.Run("kubectl", "wait", "sleeper/deployment-hello", "--namespace=tutorial", "--for=jsonpath={.status.state}=Asleep", "--timeout=3m")
	e.FollowGuide("docs/how-to/remove.md")
}

func TestHowToGuides(t *testing.T) {
	harness.Long(t)
	e := harness.Serial(t)
	e.DefaultVolumes(4)
	cases := map[string]func(*harness.Env){}
	for _, page := range []string{"preview-environment", "database", "gitops", "why-awake"} {
		cases[page] = func(e *harness.Env) { e.FollowGuide("docs/how-to/" + page + ".md") }
	}
	e.Concurrently(cases)
}

func TestGuideToLightSleep(t *testing.T) {
	harness.Long(t)
	e := harness.Serial(t)
	e.AddQEMUNode(e.LoadImage("busybox:1.37"))
	e.ScheduleOnlyOnQEMU()
	e.FollowGuide("docs/how-to/light-sleep.md")
}
