package webhook

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"lull.dev/lull/api/settings"
	"lull.dev/lull/internal/protocol"
)

// These are Kubernetes' defaults for a probe.
const defaultPeriod, defaultFailures = 10, 3

// livenessProbe restarts a sidecar that hangs. Off the data path that costs clients nothing, so a slow node gets over a minute.
// A proxy that hangs swallows requests, and gets half a minute. With less, one that is only short of CPU in a burst would be
// killed, and all its connections reset.
func livenessProbe(proxies bool) *corev1.Probe {
	probe := &corev1.Probe{
		ProbeHandler:  corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Path: "/", Port: intstr.FromInt32(protocol.LivePort)}},
		PeriodSeconds: 30, TimeoutSeconds: 10, FailureThreshold: 3, TerminationGracePeriodSeconds: new(int64(1)),
	}
	if proxies {
		probe.PeriodSeconds = 3
	}
	return probe
}

// shortenProbes takes the waiting out of the probes of a pod that is created for a wake. The app keeps at least the time that
// its startup probe gave it, and its liveness probe stays as it is.
func shortenProbes(pod *corev1.Pod, release settings.EarlyRelease) {
	if release == settings.ReleaseWhenReady {
		return
	}
	for _, container := range appContainers(pod) {
		if p := container.ReadinessProbe; p != nil && release == settings.ReleaseEagerly {
			p.InitialDelaySeconds = 0
		}
		p := container.StartupProbe
		if p == nil {
			continue
		}
		period := int64(cmp.Or(p.PeriodSeconds, defaultPeriod))
		allowed := period * int64(cmp.Or(p.FailureThreshold, defaultFailures))
		if release == settings.ReleaseEagerly {
			allowed += int64(p.InitialDelaySeconds)
			p.InitialDelaySeconds = 0
		}
		// The sidecar runs the other kinds itself.
		if p.Exec != nil {
			period = 1
		}
		p.PeriodSeconds = int32(period)
		p.FailureThreshold = int32(min((allowed+period-1)/period, 1<<31-1))
	}
}
