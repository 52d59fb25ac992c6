package sleep

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/go-logr/logr"
	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/record"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/api"
	"lull.dev/lull/api/v1alpha1"
	"lull.dev/lull/controller/internal/runtime"
	"lull.dev/lull/internal/blockers"
	"lull.dev/lull/test/clustertest"
)

// failing cannot read any object named bad.
type failing struct{ client.Client }

var errBad = errors.New("a bad object")

func (f failing) Get(ctx context.Context, key client.ObjectKey, object client.Object, options ...client.GetOption) error {
	if key.Name == "bad" {
		return errBad
	}
	return f.Client.Get(ctx, key, object, options...)
}

func TestOneBadObjectAffectsOnlyItself(t *testing.T) {
	if err := v1alpha1.AddToScheme(scheme.Scheme); err != nil {
		t.Fatal(err)
	}
	inShop := map[string]string{api.Prefix + "group": "shop"}
	suspendedCronJob := func(name, group string) *batchv1.CronJob {
		return &batchv1.CronJob{
			ObjectMeta: metav1.ObjectMeta{Namespace: clustertest.Shop, Name: name,
				Annotations: map[string]string{api.Prefix + "group": group, api.IdledAt: "today"}},
			Spec: batchv1.CronJobSpec{Schedule: "* * * * *", Suspend: new(true)},
		}
	}
	view, kube := clustertest.New(t,
		clustertest.Deployment("bad", 1, inShop), clustertest.Deployment("silent", 1, inShop), clustertest.Deployment("web", 1, inShop),
		clustertest.Deployment("worker", 0, inShop), suspendedCronJob("bad", "none"), suspendedCronJob("loose", "none"),
		suspendedCronJob("tick", "shop"))
	view.Cache = failing{kube}
	r := &Reconciler{
		View: view, Client: kube, Election: new(runtime.Election), Events: record.NewFakeRecorder(10), Log: logr.Discard(),
		retries: runtime.Backoff[api.Ref](),
	}
	r.Election.Lead(t.Context())
	all, key := r.units.Get(r.Election), groupKey(clustertest.Shop, "shop")
	reconcile := func(key api.Ref) (again time.Duration) {
		r.Enqueue(key)
		result, err := r.Reconcile(t.Context(), key)
		if err != nil {
			t.Fatal(err)
		}
		return result.RequeueAfter
	}
	r.Enqueue(key)
	u := all.byKey[key]
	u.report(ref("web"), memberReport{Group: "shop", State: v1alpha1.Awake, Wakeable: true, Why: blockers.New(api.ReasonActive, "x")})
	u.report(ref("worker"), memberReport{Group: "shop", State: v1alpha1.Asleep})
	if again := reconcile(key); again == 0 || !u.ordersFor(ref("worker")).Wake {
		t.Errorf("the worker has the orders %+v, and the next try is in %s", u.ordersFor(ref("worker")), again)
	}
	u.report(ref("worker"), memberReport{Group: "shop", State: v1alpha1.Awake})
	reconcile(key)
	for _, name := range []string{"bad", "loose"} {
		if again := reconcile(api.Ref{Namespace: clustertest.Shop, Kind: cronJobKind, Name: name}); (again > 0) != (name == "bad") {
			t.Errorf("CronJob %s is looked at again in %s", name, again)
		}
	}
	for _, name := range []string{"loose", "tick"} {
		var cron batchv1.CronJob
		if err := kube.Get(t.Context(), client.ObjectKey{Namespace: clustertest.Shop, Name: name}, &cron); err != nil || suspended(&cron) {
			t.Errorf("CronJob %s is not resumed (%v)", name, err)
		}
	}
}

func TestAWorkloadIsDueInJustOneUnit(t *testing.T) {
	var all units
	web, group, everything := ref("web"), groupKey(clustertest.Shop, "shop"), func(api.Ref) bool { return true }
	all.schedule(web, time.Now().Add(time.Hour))
	all.schedule(web, time.Time{})
	lone, due := all.takeDue(web, everything)
	if len(due) != 1 {
		t.Fatalf("an event does not bring its look forward: %v", due)
	}
	all.schedule(web, time.Time{}) // another event comes during its step
	all.move(web, group)
	if key := all.schedule(web, time.Time{}); key != group || all.nextDue(lone) != 0 || len(all.byKey) != 1 {
		t.Errorf("it is queued as %s, and the units are %v", key, all.byKey)
	}
}
