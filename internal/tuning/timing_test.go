package tuning

import (
	"testing"
	"time"
)

func TestEachOutlastsWhatItCovers(t *testing.T) {
	const helmHook = 5 * time.Minute
	for why, pair := range map[string]struct{ shorter, longer time.Duration }{
		"a replica whose clock runs at half speed stops relying on the fence before it is lifted":  {2 * FenceCovers, FenceTTL},
		"a fence that comes at the last moment still covers its connection":                        {FenceWait, FenceCovers},
		"the fence stands while an undone scale-down can still delete pods":                        {DeletionLag, FenceTTL},
		"a drain survives three lost orders":                                                       {4 * DrainRepeat, DrainLimit},
		"a sleep has time for both of its graces, and for a drain that lapses":                     {2*RoutingGrace + DrainLimit, StallLimit},
		"a load balancer gets longer than a proxy":                                                 {StallLimit, LoadBalancedStallLimit},
		"a withdrawn port works for its last arrivals":                                             {LastArrivals, PortLinger},
		"a network that refuses clients is tried far less often than one that lags":                {10 * LoadBalancedStallLimit, UnfitNetworkBackoff},
		"a port is not given out again while a load balancer may still use it":                     {LoadBalancedStallLimit, PortLinger},
		"a controller that is only busy keeps the connections that wait for it":                    {5 * Heartbeat, PorterTimeout},
		"a leader has stopped acting before the next can begin":                                    {RenewDeadline + LeaseRetry, LeaseDuration},
		"a placeholder waits for a replica that is judging its client":                             {UnknownSource, AnswerTimeout},
		"a placeholder outlasts the answers that name it":                                          {DNSTTL, PlaceholderLinger},
		"an evicted placeholder serves for most of its grace period":                               {2 * PlaceholderUnready, PlaceholderEviction},
		"a leader gets several tries to renew":                                                     {3 * LeaseRetry, RenewDeadline},
		"a stopping replica serves until a new leader has withdrawn it, and proxies have followed": {LeaseDuration + RoutingGrace, ControllerStop},
		"a stopping webhook serves until proxies have followed":                                    {RoutingGrace, WebhookStop},
		"an uninstall has time for pods to settle, and for proxies to follow":                      {PodsSettle + RoutingGrace, UninstallTimeout},
		"an uninstall reports its own failure before Helm gives up on it":                          {UninstallTimeout, helmHook},
		"nothing sleeps again while an uninstall is under way":                                     {helmHook + LeaseDuration, UninstallPause},
	} {
		if pair.shorter >= pair.longer {
			t.Errorf("%s only if %s is less than %s", why, pair.shorter, pair.longer)
		}
	}
}
