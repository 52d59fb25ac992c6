//go:build e2e

package e2e

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/api"
	"lull.dev/lull/api/v1alpha1"
	"lull.dev/lull/test/harness"
)

// cnpgManifest has no setting of Lull's. Its smartShutdownTimeout is what every cluster made before CloudNativePG 1.31 has. The
// credentials and the bucket are never used, since the lab's image has scripts in Barman's place.
const cnpgManifest = `
apiVersion: v1
kind: Secret
metadata: {name: %[1]s-login}
type: kubernetes.io/basic-auth
stringData: {username: app, password: only-an-example}
---
apiVersion: postgresql.cnpg.io/v1
kind: Cluster
metadata: {name: %[1]s}
spec:
  instances: %[2]d
  imageName: lab.local/cnpg-postgres:18
  smartShutdownTimeout: 180
  storage: {size: 1Gi, storageClass: %[3]s}
  bootstrap: {initdb: {database: app, owner: app, secret: {name: %[1]s-login}}}
  backup:
    barmanObjectStore:
      destinationPath: s3://unused
      s3Credentials:
        accessKeyId: {name: %[1]s-login, key: username}
        secretAccessKey: {name: %[1]s-login, key: password}
`

func TestCloudNativePGSleepsWithThePresetAlone(t *testing.T) {
	if os.Getenv("LONG") == "" {
		t.Skip("in another group: it runs with LONG=1")
	}
	e := harness.Serial(t, harness.NamespaceSetting("idle-after", "15s"))
	cycles, err := strconv.Atoi(cmp.Or(os.Getenv("CNPG_CYCLES"), "10"))
	e.Must(err)
	installCloudNativePG(e)

	e.Concurrently(map[string]func(*harness.Env){
		"one instance": func(e *harness.Env) {
			db := createCNPGCluster(e, "one", 1)
			db.cycle(cycles)
			db.backUpDuringASleep()
		},
		"three instances": func(e *harness.Env) { createCNPGCluster(e, "three", 3).cycle(cycles) },
	})
}

func installCloudNativePG(e *harness.Env) {
	set := filepath.Join(e.Lab("bin"), "..", "cnpg")
	e.Lab("load", filepath.Join(set, "operator.tar"))
	e.Lab("load", filepath.Join(set, "postgres.tar"))
	manifest := "--filename=" + filepath.Join(set, "manifest.yaml")
	e.T.Cleanup(func() {
		if e.T.Failed() {
			log, _ := e.Try("kubectl", "logs", "--namespace=cnpg-system", "deployment/cnpg-controller-manager", "--tail=60")
			e.T.Logf("the operator's log:\n%s", log)
		}
		e.Run("kubectl", "delete", "--ignore-not-found", manifest)
	})
	e.Run("kubectl", "apply", "--server-side", manifest)
	e.UpgradeLull("--set-json", `patchedKinds=[{"preset": "cloudnative-pg"}]`)
	e.WaitRetired(harness.Webhook) // an old replica does not know the kind, and would add no sidecar
	e.Run("kubectl", "rollout", "status", "--namespace=cnpg-system", "deployment/cnpg-controller-manager", "--timeout=4m")
}

// cnpgCluster is a Cluster with one table, and the number of rows whose insert has succeeded.
type cnpgCluster struct {
	*harness.Workload
	e               *harness.Env
	instances, rows int
}

func createCNPGCluster(e *harness.Env, name string, instances int) *cnpgCluster {
	class := e.PersistentVolume()
	for range instances - 1 {
		volume := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: e.PersistentVolume()}}
		e.Edit(volume, func() { volume.Spec.StorageClassName = class })
	}
	e.Eventually("the operator's webhook to admit the Cluster", func() error { // its Service may lag behind its pod
		apply := e.Command("kubectl", "apply", "--namespace", e.Namespace, "--filename=-")
		apply.Stdin = strings.NewReader(fmt.Sprintf(cnpgManifest, name, instances, class))
		output, err := apply.CombinedOutput()
		return harness.Expect(err == nil, "%s", output)
	})
	db := &cnpgCluster{Workload: e.Workload("Cluster", name), e: e, instances: instances}
	db.waitHealthy()
	db.sql("rw", "create table cycles (n int)")
	return db
}

func (db *cnpgCluster) field(path string) string {
	return db.e.Kubectl("get", "clusters.postgresql.cnpg.io", db.Name, "--output=jsonpath="+path)
}

func (db *cnpgCluster) pods() []corev1.Pod {
	var list corev1.PodList
	db.e.Must(db.e.Client.List(db.e.Ctx, &list, client.InNamespace(db.Namespace),
		client.MatchingLabels{"cnpg.io/cluster": db.Name, "cnpg.io/podRole": "instance"}))
	return list.Items
}

func (db *cnpgCluster) waitHealthy() {
	db.e.T.Helper()
	db.e.Within(2*harness.WaitTimeout, "all instances of "+db.Name+" to be ready", func() error {
		ready := slices.DeleteFunc(db.pods(), func(pod corev1.Pod) bool { return !harness.PodReady(pod) || pod.DeletionTimestamp != nil })
		if len(ready) != db.instances {
			return fmt.Errorf("%d are", len(ready))
		}
		phase := db.field("{.status.phase}")
		return harness.Expect(phase == healthyPhase, "its phase is %q", phase)
	})
}

func (db *cnpgCluster) waitHibernated() {
	db.e.T.Helper()
	db.WaitState(v1alpha1.Asleep)
	db.e.Eventually("the pods of "+db.Name+" to go", func() error {
		left := len(db.pods())
		return harness.Expect(left == 0, "%d are left", left)
	})
	// Replicas that lose their primary dial its Service, which must not wake it.
	if state := db.Sleeper().Status.State; state != v1alpha1.Asleep {
		db.e.T.Fatalf("it is %s, though no client has called", state)
	}
}

// psql gives psql's arguments for the Service with this suffix.
func (db *cnpgCluster) psql(service string) []string {
	address := db.e.Workload("Service", db.Name+"-"+service).Addr("postgres")
	return []string{"--no-psqlrc", "--quiet", "--no-align", "--tuples-only", "--set=ON_ERROR_STOP=1",
		"--dbname=postgres://app:only-an-example@" + address + "/app"}
}

// sql makes one try, so a client's error fails the test.
func (db *cnpgCluster) sql(service, statement string) string {
	db.e.T.Helper()
	return strings.TrimSpace(db.e.Run("psql", append(db.psql(service), "--command", statement)...))
}

// insert adds a row, sees that all the earlier ones are there, and says when the server that took it started.
func (db *cnpgCluster) insert() (started string) {
	db.e.T.Helper()
	db.rows++
	answer := db.sql("rw", fmt.Sprintf("insert into cycles values (%d); select count(*), pg_postmaster_start_time() from cycles", db.rows))
	count, started, _ := strings.Cut(answer, "|")
	if count != strconv.Itoa(db.rows) {
		db.e.T.Fatalf("the table has %s rows, want %d", count, db.rows)
	}
	return started
}

// cycle has it sleep so many times. It is woken in turn from a full sleep and during the stop, and every other full sleep of a cluster
// with replicas ends with a call to those.
func (db *cnpgCluster) cycle(times int) {
	for n := range times {
		var began time.Time
		how := "from a full sleep"
		if n%2 == 1 {
			began, how = db.wakeDuringTheStop(), "during the stop"
		} else {
			db.waitHibernated()
			if began = time.Now(); db.instances > 1 && n%4 == 0 {
				how = "by a call to a replica"
				if count := db.sql("ro", "select count(*) from cycles"); count != strconv.Itoa(db.rows) {
					db.e.T.Fatalf("a replica has %s rows, want %d", count, db.rows)
				}
			}
			db.insert()
		}
		db.e.T.Logf("cycle %d: woken %s, it answered in %s", n+1, how, time.Since(began).Round(100*time.Millisecond))
		db.waitHealthy()
		db.e.Eventually("the fields of "+db.Name+" to have their own values", func() error {
			const fields = `{.spec.smartShutdownTimeout}{.metadata.annotations.cnpg\.io/hibernation}` +
				`{.metadata.annotations.argocd\.argoproj\.io/ignore-healthcheck}`
			db.insert() // so that the next sleep does not begin meanwhile
			got := db.field(fields)
			return harness.Expect(got == "180", "they read %q", got)
		})
	}
}

// wakeDuringTheStop writes from the moment that the primary is deleted until a new one answers. A pool's idle connection is open, for
// which a smart shutdown would wait.
func (db *cnpgCluster) wakeDuringTheStop() (began time.Time) {
	idle := db.e.Command("psql", db.psql("rw")...)
	input, err := idle.StdinPipe()
	db.e.Must(err)
	defer db.e.Start(idle)()
	before := db.insert()
	db.e.Eventually("the primary of "+db.Name+" to be deleted", func() error {
		return harness.Expect(slices.ContainsFunc(db.pods(), func(pod corev1.Pod) bool { return pod.DeletionTimestamp != nil }), "it runs")
	})
	began = time.Now()
	db.e.Eventually("a new primary to answer", func() error { return harness.Expect(db.insert() != before, "the old one does") })
	if took := time.Since(began); took >= 180*time.Second {
		db.e.T.Errorf("the wake took %s, so the stop has waited for the idle connection", took)
	}
	db.e.Must(input.Close())
	return began
}

// backUpDuringASleep schedules a backup that takes longer than idle-after, and has no traffic.
func (db *cnpgCluster) backUpDuringASleep() {
	db.waitHibernated()
	due := time.Now().Add(70 * time.Second).UTC()
	db.e.Apply(fmt.Sprintf(`
apiVersion: postgresql.cnpg.io/v1
kind: ScheduledBackup
metadata: {name: nightly}
spec: {cluster: {name: %s}, schedule: "%d %d %d * * *"}`, db.Name, due.Second(), due.Minute(), due.Hour()))
	db.WaitEvent(api.ReasonWaking, "ScheduledBackup/nightly is due")
	db.WaitReason(api.ReasonJobRunning)
	db.e.Eventually("the backup to complete", func() error {
		outcome := db.e.Kubectl("get", "backups.postgresql.cnpg.io", "--output=jsonpath={.items[*].status.phase}{.items[*].status.error}")
		if strings.HasPrefix(outcome, "failed") {
			db.e.T.Fatalf("the backup %s", outcome)
		}
		return harness.Expect(outcome == "completed", "it is %q", outcome)
	})
	db.waitHibernated()
	db.insert()
}
