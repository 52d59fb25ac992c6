package shrink

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"testing"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	"sigs.k8s.io/yaml"

	"lull.dev/lull/api"
	"lull.dev/lull/api/settings"
	"lull.dev/lull/internal/storage"
	"lull.dev/lull/internal/workload"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func fromYAML[T any](text string) *T {
	value := new(T)
	return must(value, yaml.UnmarshalStrict([]byte(text), value))
}

const (
	burstable = `resources: {requests: {cpu: 500m, memory: 1Gi}, limits: {cpu: 1}}`
	fixed     = `resources: {requests: {cpu: 1, memory: 1Gi}, limits: {cpu: 1, memory: 1Gi}}`
)

func podWith(app string, more ...string) *corev1.Pod {
	return fromYAML[corev1.Pod](`{metadata: {namespace: shop, name: a}, spec: {` + strings.Join(more, "") +
		`containers: [{name: app, image: app, command: [serve], ` + app + `}, {name: lull, resources: {requests: {cpu: 100m}}}]}}`)
}

func input(setting string) Input {
	annotations := map[string]string{}
	if setting != "" {
		annotations[api.Prefix+"shrink"] = setting
	}
	set, _ := settings.Resolve(nil, nil, annotations)
	return Input{Settings: &set, Usage: Usage{"app": {Millicores: 40, Bytes: 100 * mebibyte}, "proxy": {Millicores: 1}}}
}

func describe(r Record) string {
	var parts []string
	for _, q := range r.Requests {
		parts = append(parts, fmt.Sprint(q.Container, " ", &q.Shrunk))
	}
	return strings.Join(parts, ", ")
}

func TestPlan(t *testing.T) {
	noAPI := func(in *Input) { in.Usage, in.NoMetricsAPI = nil, true }
	hpa := func(metric string) func(*Input) {
		return func(in *Input) {
			in.HPA = fromYAML[autoscalingv2.HorizontalPodAutoscaler](`spec: {metrics: [` + metric + `]}`)
		}
	}
	limitRange := func(item string) func(*Input) {
		return func(in *Input) {
			in.Namespace.LimitRanges = []corev1.LimitRange{*fromYAML[corev1.LimitRange](`{metadata: {name: lr}, spec: {limits: [` + item + `]}}`)}
		}
	}
	for name, c := range map[string]struct {
		pod           *corev1.Pod
		setting       string
		edit          func(*Input)
		want, because string
	}{
		"by its use":               {pod: podWith(burstable), want: "app 60m"},
		"memory too":               {pod: podWith(burstable), setting: "all", want: "app 60m, app 200Mi"},
		"turned off":               {pod: podWith(burstable), setting: "none"},
		"no requests":              {pod: podWith(`resources: {}`)},
		"a request that is right":  {pod: podWith(`resources: {requests: {cpu: 65m}}`)},
		"enough for its probes":    {podWith(burstable), "all", func(in *Input) { in.Usage = Usage{"app": {}} }, "app 25m, app 64Mi", ""},
		"no metrics API":           {podWith(burstable), "all", noAPI, "app 50m", ""},
		"a metrics API that fails": {podWith(burstable), "", func(in *Input) { in.Usage = nil }, "", "does not say"},
		"an unmeasured worker":     {podWith(burstable), "", func(in *Input) { noAPI(in); in.Worker = true }, "", "metrics-server"},
		"Guaranteed":               {pod: podWith(fixed), because: "lull.dev/shrink: cpu"},
		"Guaranteed, written out":  {pod: podWith(fixed), setting: "all", want: "app 120m"},
		"Guaranteed, unmeasured":   {podWith(fixed), "cpu", noAPI, "", "metrics-server"},
		"the default HPA":          {podWith(burstable), "", hpa(""), "", "HorizontalPodAutoscaler"},
		"an HPA on CPU": {podWith(burstable), "all", hpa(`{containerResource: {name: cpu, target: {averageUtilization: 50}}}`),
			"app 200Mi", ""},
		"an HPA on memory":  {podWith(burstable), "all", hpa(`{resource: {name: memory, target: {averageUtilization: 50}}}`), "app 60m", ""},
		"an HPA on a value": {podWith(burstable), "", hpa(`{resource: {name: cpu, target: {averageValue: 1}}}`), "app 60m", ""},
		"a VPA":             {podWith(burstable), "all", func(in *Input) { in.Namespace.VPA = "v" }, "", "VerticalPodAutoscaler v"},
		"a minimum":         {podWith(burstable), "", limitRange(`{type: Container, min: {cpu: 200m}}`), "app 200m", ""},
		"a pod's minimum":   {podWith(burstable), "", limitRange(`{type: Pod, min: {cpu: 300m}}`), "app 300m", ""},
		"a ratio":           {podWith(burstable), "", limitRange(`{type: Container, maxLimitRequestRatio: {cpu: 3}}`), "app 334m", ""},
		"no room in a ratio": {podWith(burstable), "", limitRange(`{type: Container, maxLimitRequestRatio: {cpu: 2}}`), "",
			"LimitRange lr"},
		"a restart": {pod: podWith(burstable + `, resizePolicy: [{resourceName: cpu, restartPolicy: RestartContainer}]`),
			because: "RestartContainer"},
		"the pod's own budget":   {pod: podWith(burstable, `resources: {requests: {cpu: 1}},`), because: "spec.resources"},
		"a large init container": {pod: podWith(burstable, `initContainers: [{name: migrate, resources: {requests: {cpu: 1}}}],`)},
		"a native sidecar": {pod: podWith(burstable, `initContainers: [{name: proxy, restartPolicy: Always, resources: {requests: {cpu: 1}}}],`),
			want: "app 60m, proxy 25m"},
	} {
		in := input(c.setting)
		if c.edit != nil {
			c.edit(&in)
		}
		record, why := Plan(c.pod, in)
		if describe(record) != c.want || !strings.Contains(why.Message, c.because) || why.Found() != (c.because != "") {
			t.Errorf("%s: the plan is %q, and the obstacle %q", name, describe(record), why.Message)
		}
		shrunk := Down(c.pod, record, false)
		if shrunk.Step == 0 {
			continue
		}
		pod := shrunk.Apply()
		if guaranteed(pod) != guaranteed(c.pod) || !equality.Semantic.DeepEqual(Original(pod).Spec, c.pod.Spec) {
			t.Errorf("%s: shrunk it has %v, and restored %v", name, pod.Spec.Containers[0].Resources, Original(pod).Spec.Containers[0].Resources)
		}
		limits := pod.Spec.Containers[0].Resources.Limits
		if !record.CPULimits && !maps.Equal(limits, c.pod.Spec.Containers[0].Resources.Limits) {
			t.Errorf("%s: its limits have become %v", name, limits)
		}
	}
}

func shrunkPod(setting string) *corev1.Pod {
	pod := podWith(burstable)
	record, _ := Plan(pod, input(setting))
	return Down(pod, record, true).Apply()
}

func TestMemoryIsRestoredBeforeItsUseReachesTheRequest(t *testing.T) {
	for mebibytes, want := range map[int64]bool{170: false, 185: true} {
		in := input("all")
		in.Usage = Usage{"app": {Bytes: mebibytes * mebibyte}}
		if got := MustRestore(shrunkPod("all"), in).Found(); got != want {
			t.Errorf("at %dMi of 200Mi it must be restored: %t", mebibytes, got)
		}
	}
}

func TestARestoreLeavesWhatOthersHaveWrittenSince(t *testing.T) {
	pod := shrunkPod("all")
	pod.Spec.Containers[0].Resources.Requests[corev1.ResourceCPU] = resource.MustParse("800m")
	pod.Annotations["cluster-autoscaler.kubernetes.io/safe-to-evict"] = "true"
	pod = Up(Up(pod).Apply()).Apply()
	if requests := pod.Spec.Containers[0].Resources.Requests; requests.Cpu().String() != "800m" || requests.Memory().String() != "1Gi" ||
		!maps.Equal(pod.Annotations, map[string]string{"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}) {
		t.Errorf("it requests %v, and has the annotations %v", requests, pod.Annotations)
	}
}

func TestLullsProtectionIsNotTheOwnersWord(t *testing.T) {
	pod := shrunkPod("")
	if loss := storage.Declared(pod.Annotations, &pod.Spec, nil); !storage.Protected(pod.Annotations) || loss.Found() {
		t.Errorf("with %v it would lose %+v", pod.Annotations, loss)
	}
	pod = podWith(burstable)
	pod.Annotations = map[string]string{"karpenter.sh/do-not-disrupt": "true"}
	pod = Down(pod, RecordOf(shrunkPod("")), true).Apply()
	if pod = Up(Up(pod).Apply()).Apply(); len(pod.Annotations) != 1 || !storage.Declared(pod.Annotations, &pod.Spec, nil).Found() {
		t.Errorf("of the owner's annotation %v is left", pod.Annotations)
	}
}

func TestADamagedRecordIsOnlyRemoved(t *testing.T) {
	for _, text := range []string{
		"", "{", `{"requests":[{"container":"app","resource":"cpu","original":"1m","shrunk":"500m"}]}`,
		`{"requests":[{"container":"gone","resource":"cpu","original":"1","shrunk":"500m"}]}`,
	} {
		pod := podWith(burstable)
		pod.Annotations = map[string]string{api.OriginalRequests: text}
		if change := Up(pod); change.Step != Forget || !equality.Semantic.DeepEqual(change.Apply().Spec, pod.Spec) {
			t.Errorf("%q leads to %+v", text, change)
		}
	}
}

func TestAReplacementStartsShrunkWhereThatDoesNoHarm(t *testing.T) {
	sizes := RecordOf(shrunkPod("")).Sizes()
	ranges := []corev1.LimitRange{*fromYAML[corev1.LimitRange](`spec: {limits: [{type: Container, min: {cpu: 80m}}]}`)}
	for app, want := range map[string]string{
		burstable: "app 80m",
		fixed:     "",
		burstable + `, env: [{name: THREADS, valueFrom: {resourceFieldRef: {resource: requests.cpu}}}]`: "",
	} {
		if pod := Start(podWith(app), sizes, ranges); describe(RecordOf(pod)) != want || Lowered(pod) != (want != "") {
			t.Errorf("with %s it starts with %v", app, pod.Spec.Containers[0].Resources)
		}
	}
}

// The controller writes from its trimmed cache, and must lose nothing that the cache has left out.
func TestWritesFromATrimmedCopy(t *testing.T) {
	original := podWith(burstable)
	original.Annotations = map[string]string{"team": "shop"}
	kube := interceptor.NewClient(fake.NewClientBuilder().WithObjects(original.DeepCopy()).Build(), interceptor.Funcs{
		SubResourcePatch: func(ctx context.Context, c client.Client, _ string, o client.Object, p client.Patch,
			_ ...client.SubResourcePatchOption) error {
			return c.Patch(ctx, o, p)
		},
	})
	stored := func() *corev1.Pod {
		pod := &corev1.Pod{}
		return must(pod, kube.Get(t.Context(), client.ObjectKeyFromObject(original), pod))
	}
	cached := func() *corev1.Pod { return must(workload.Trim(stored())).(*corev1.Pod) }
	stale := cached()
	record, _ := Plan(stale, input("all"))
	if must(Down(stale, record, true).Write(t.Context(), kube)); !Lowered(stored()) {
		t.Fatalf("it requests %v", stored().Spec.Containers[0].Resources)
	}
	if _, err := Down(stale, record, true).Write(t.Context(), kube); !apierrors.IsConflict(err) {
		t.Errorf("a write from a stale copy gives %v", err)
	}
	must(Up(cached()).Write(t.Context(), kube))
	must(Up(cached()).Write(t.Context(), kube))
	if pod := stored(); !equality.Semantic.DeepEqual(pod.Spec, original.Spec) || !maps.Equal(pod.Annotations, original.Annotations) {
		t.Errorf("it has become %+v, with %v", pod.Spec, pod.Annotations)
	}
}

func TestOnlyAVPAThatActsOnTheWorkloadCounts(t *testing.T) {
	scheme := runtime.NewScheme()
	AddToScheme(scheme)
	must(0, corev1.AddToScheme(scheme))
	for spec, want := range map[string]string{
		`{targetRef: {kind: Deployment, name: web}}`:                                    "v",
		`{targetRef: {kind: Deployment, name: web}, updatePolicy: {updateMode: "Off"}}`: "",
		`{targetRef: {kind: Deployment, name: other}}`:                                  "",
	} {
		kube := fake.NewClientBuilder().WithScheme(scheme).
			WithObjects(fromYAML[vpa](`{metadata: {namespace: shop, name: v}, spec: ` + spec + `}`))
		if got := must(ReadNamespace(t.Context(), kube.Build(), "shop")).For(api.Ref{Namespace: "shop", Kind: "Deployment", Name: "web"}); got.VPA != want {
			t.Errorf("with %s it finds %q", spec, got.VPA)
		}
	}
}
