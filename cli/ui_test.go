package cli

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"lull.dev/lull/api"
	"lull.dev/lull/cli/internal/ui"
	"lull.dev/lull/test/fakeclock"
)

// pageOn is the page of namespace shop, in a cluster with no controller.
func pageOn(t *testing.T, objects ...[]client.Object) *overview {
	kube := fake.NewClientBuilder().WithScheme(scheme).WithObjects(slices.Concat(objects...)...).Build()
	p := &plugin{client: kube, namespace: "shop", now: func() time.Time { return noon }, pause: pause}
	o := newOverview(t.Context(), p, usualNamespace, nil)
	t.Cleanup(o.actions.running.Wait)
	return o
}

func TestThePageActsOnlyInItsOwnNamespace(t *testing.T) {
	for _, c := range []struct {
		verb, namespace, target string
		allowed                 bool
	}{
		{"wake", "shop", "web", true},
		{"wake", "shop", "namespace/shop", true},
		{"wake", "bank", "web", false},
		{"wake", "bank", "namespace/bank", false},
		{"wake", "shop", "namespace/bank", false},
		{"wake", "shop", "NS/bank", false},
		{"wake", "shop", "bank/web", false},
		{"wake", "shop", "", false},
		{"wake", "", "web", false},
		{"delete", "shop", "web", false},
	} {
		page := pageOn(t, newApp("shop/web"), newApp("bank/web"))
		action := ui.Action{Verb: c.verb, Namespace: c.namespace, Target: c.target, Seen: noon}
		if _, err := page.Do(t.Context(), action); (err == nil) != c.allowed {
			t.Errorf("%+v gives %v", c, err)
		}
		page.actions.running.Wait()
		shop, bank := annotationsOf(t, page.client, "shop/web"), annotationsOf(t, page.client, "bank/web")
		if (shop[api.WokenAt] != "") != c.allowed || len(bank) > 0 {
			t.Errorf("after %+v, shop has %v and bank %v", c, shop, bank)
		}
	}
}

func TestAnActionNeedsConsentToJustWhatItDoes(t *testing.T) {
	member := seenSetting("group", "env")
	page := pageOn(t, newApp("shop/web", member), newApp("shop/db", member))
	hold := ui.Action{Verb: "hold", Namespace: "shop", Target: "web", Seen: noon}
	try := func(wantAsk []string, wantErr, wantHeld bool) {
		t.Helper()
		ask, err := page.Do(t.Context(), hold)
		page.actions.running.Wait()
		held := annotationsOf(t, page.client, "shop/web")[awakeUntil] != ""
		if !slices.Equal(ask, wantAsk) || (err != nil) != wantErr || held != wantHeld {
			t.Errorf("%+v asks %q, gives %v, and holds: %t", hold, ask, err, held)
		}
	}
	hold.Agreed = []string{"This also keeps deployment/db awake for as long."}
	if err := page.client.Create(t.Context(), newApp("shop/new", member)[3]); err != nil {
		t.Fatal(err)
	}
	both := []string{"This also keeps deployment/db and deployment/new awake for as long."}
	try(both, false, false)
	hold.Agreed, hold.Seen = both, noon.Add(-time.Minute)
	try(nil, true, false)
	hold.Seen = noon
	try(nil, false, true)
}

func TestAReadingTellsItsAgeAndRecoversAtOnce(t *testing.T) {
	fakeclock.Test(t, func(t *testing.T) {
		var takes time.Duration
		var fails error
		reads := 0
		r := &reading[int]{interval: time.Second, timeout: time.Hour, read: func(context.Context) (int, bool, error) {
			reads++
			value, err := reads, fails
			time.Sleep(takes)
			return value, err == nil, err
		}}
		want := func(value int, age time.Duration, problem string) {
			t.Helper()
			began := time.Now()
			got, freshness := r.get(t.Context(), time.Second)
			if got != value || *freshness.AgeMillis != age.Milliseconds() || freshness.Problem != problem || time.Since(began) > time.Second {
				t.Errorf("after %s: %d, %d ms old, %q; want %d, %s old", time.Since(began), got,
					*freshness.AgeMillis, freshness.Problem, value, age)
			}
			synctest.Wait()
		}
		want(1, 0, "")
		want(1, 0, "")

		time.Sleep(2 * time.Second)
		takes = time.Minute // The server freezes.
		want(1, 3*time.Second, "")
		takes = 0
		time.Sleep(30 * time.Second)
		want(1, 34*time.Second, "")
		time.Sleep(30 * time.Second)
		want(3, 0, "")

		time.Sleep(2 * time.Second)
		fails = errors.New("refused")
		want(3, 2*time.Second, "refused")
		time.Sleep(2 * time.Second)
		fails = nil
		want(5, 0, "")
	})
}

func TestThePageNoticesThatNoControllerRuns(t *testing.T) {
	for name, c := range map[string]struct {
		// behind is how far the Lease's time is behind this machine's clock at first.
		behind time.Duration
		renews bool
		// lapses is the first look, of one every 2 s, that finds no leader.
		lapses time.Duration
	}{
		"a leader":                   {renews: true},
		"a leader with a slow clock": {behind: time.Hour, renews: true},
		"one that has just ended":    {lapses: 22 * time.Second},
		"one that ended long ago":    {behind: time.Hour, lapses: 8 * time.Second},
		"one that had a fast clock":  {behind: -time.Hour, lapses: 22 * time.Second},
	} {
		lease := &coordinationv1.Lease{ObjectMeta: inLull(api.LeaderLease)}
		watch := leaderWatch{key: client.ObjectKeyFromObject(lease)}
		var lapses time.Duration
		for at := time.Duration(0); at < 30*time.Second && lapses == 0; at += 2 * time.Second {
			if at == 0 || c.renews {
				lease.Spec.RenewTime = new(metav1.NewMicroTime(noon.Add(at - c.behind)))
			}
			if !watch.lapsedSince(t.Context(), leaseReader{lease: lease}, noon.Add(at)).IsZero() {
				lapses = at
			}
		}
		if lapses != c.lapses {
			t.Errorf("%s: it lapses after %s, want %s", name, lapses, c.lapses)
		}
	}
}

type leaseReader struct {
	client.Reader
	lease *coordinationv1.Lease
}

func (r leaseReader) Get(_ context.Context, _ client.ObjectKey, into client.Object, _ ...client.GetOption) error {
	r.lease.DeepCopyInto(into.(*coordinationv1.Lease))
	return nil
}
