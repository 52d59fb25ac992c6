package endpoints

import (
	"testing"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"lull.dev/lull/api"
)

func TestStandInStaysUntilASuccessorLeadsSomewhere(t *testing.T) {
	made := time.Unix(1000, 0)
	slice := func(uid types.UID, family discoveryv1.AddressType, endpoints int) *discoveryv1.EndpointSlice {
		return &discoveryv1.EndpointSlice{AddressType: family, Endpoints: make([]discoveryv1.Endpoint, endpoints), ObjectMeta: metav1.ObjectMeta{
			UID: uid, CreationTimestamp: metav1.NewTime(made), Labels: map[string]string{discoveryv1.LabelManagedBy: api.ManagedByActivator},
		}}
	}
	standIn := slice("copy", "IPv4", 2)
	standIn.Annotations = map[string]string{api.StandsInFor: "original"}
	for name, c := range map[string]struct {
		other  *discoveryv1.EndpointSlice
		after  time.Duration
		needed bool
	}{
		"the original is not deleted yet":    {slice("original", "IPv4", 2), time.Second, true},
		"its deletion never came":            {slice("original", "IPv4", 2), time.Hour, false},
		"only the other family has a slice":  {slice("other", "IPv6", 2), time.Hour, true},
		"the successor lists no replica yet": {slice("successor", "IPv4", 0), time.Hour, true},
		"the successor serves":               {slice("successor", "IPv4", 1), 0, false},
	} {
		own := []*discoveryv1.EndpointSlice{standIn, c.other}
		if got := standInNeeded(standIn, own, made.Add(c.after)); got != c.needed || standInNeeded(c.other, own, made) {
			t.Errorf("%s: needed is %t", name, got)
		}
	}
}
