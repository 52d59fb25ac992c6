package cli

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/api"
	"lull.dev/lull/api/v1alpha1"
)

// hours are requests over time.
type hours struct {
	CPU    float64 `json:"cpuHours"`
	Memory float64 `json:"gibibyteHours"`
}

func (h hours) plus(other hours) hours { return hours{h.CPU + other.CPU, h.Memory + other.Memory} }
func (h hours) times(n float64) hours  { return hours{h.CPU * n, h.Memory * n} }

func hourly(requests corev1.ResourceList) hours {
	return hours{requests.Cpu().AsApproximateFloat64(), requests.Memory().AsApproximateFloat64() / (1 << 30)}
}

func hoursOf(saved v1alpha1.Saved) hours {
	return hours{float64(saved.MillicoreSeconds) / 1000 / 3600, float64(saved.MebibyteSeconds) / 1024 / 3600}
}

func (h hours) cells() []string {
	cell := func(n float64) string {
		if math.Abs(n) < 0.005 {
			n = 0 // not "-0.00"
		}
		return strconv.FormatFloat(n, 'f', 2, 64)
	}
	return []string{cell(h.CPU), cell(h.Memory)}
}

type workloadSavings struct {
	Workload     api.Ref `json:"workload"`
	SleptSeconds int64   `json:"sleptSeconds"`
	Saved        hours   `json:"saved"`
	// The next two are what dry-run has seen.
	WouldHaveSleptSeconds int64 `json:"wouldHaveSleptSeconds,omitempty"`
	WouldHaveSaved        hours `json:"wouldHaveSaved,omitzero"`
}

// savingsReport is the report of `savings`.
type savingsReport struct {
	Since     metav1.Time       `json:"since"`
	Workloads []workloadSavings `json:"workloads"`
	Saved     hours             `json:"saved"`
	Sidecars  hours             `json:"sidecars"`
	// Placeholders is what those have requested while the workloads slept.
	Placeholders hours `json:"placeholders,omitzero"`
	// Lull is these workloads' share of Lull's Deployments. It is absent where the user may not read those.
	Lull           *hours `json:"lull,omitempty"`
	Net            hours  `json:"net"`
	WouldHaveSaved hours  `json:"wouldHaveSaved,omitzero"`
}

func (p *plugin) savingsCommand() *cobra.Command {
	var output format
	cmd := &cobra.Command{
		Use:   "savings [NAME...]",
		Short: "Total the CPU and memory hours that sleeping workloads did not request",
		Long: "Total the CPU and memory hours that sleeping workloads did not request, less Lull's own requests:\n" +
			"their sidecars and placeholders, and their share of the controller and the webhook.",
		Example:           "  kubectl lull savings -A",
		ValidArgsFunction: p.completeWorkloads,
		RunE: p.connected(func(ctx context.Context, args []string) error {
			sleepers, err := p.named(ctx, args)
			if err != nil {
				return err
			}
			report, err := p.savings(ctx, counted(sleepers))
			switch {
			case err != nil:
				return err
			case output != "":
				return encode(p.Out, output, report)
			case len(report.Workloads) == 0:
				p.noteNone(ctx)
				return nil
			}
			return p.printSavings(report)
		}),
	}
	p.addAllNamespaces(cmd)
	output.addTo(cmd)
	return cmd
}

// counted leaves out the workloads that Lull neither manages nor has put to sleep in the past.
func counted(sleepers []v1alpha1.Sleeper) []v1alpha1.Sleeper {
	return slices.DeleteFunc(sleepers, func(s v1alpha1.Sleeper) bool {
		return s.Status.State == v1alpha1.Unmanaged && (s.Status.Savings == nil || s.Status.Savings.Slept.Seconds == 0)
	})
}

func (p *plugin) savings(ctx context.Context, sleepers []v1alpha1.Sleeper) (savingsReport, error) {
	now, in := p.now(), p.install(ctx)
	report := savingsReport{Since: metav1.NewTime(now), Workloads: []workloadSavings{}}
	sidecars, usual, err := p.sidecarRequests(ctx, in)
	if err != nil {
		return report, err
	}
	for i := range sleepers {
		s := &sleepers[i]
		since := s.CreationTimestamp
		if s.Status.Savings != nil {
			since = s.Status.Savings.Since
		}
		if since.Before(&report.Since) {
			report.Since = since
		}
		slept, would := s.Status.Savings.Totals(now)
		report.Workloads = append(report.Workloads, workloadSavings{s.Ref(), slept.Seconds, hoursOf(slept), would.Seconds, hoursOf(would)})
		report.Saved, report.WouldHaveSaved = report.Saved.plus(hoursOf(slept)), report.WouldHaveSaved.plus(hoursOf(would))
		report.Placeholders = report.Placeholders.plus(hoursOf(s.Status.Savings.PlaceholderTotal(now)))

		// Past sizes are not recorded, so the present one stands for all the time awake.
		rate := sidecars[s.Ref()]
		if saved := s.Status.Savings; saved != nil && saved.Current != nil && !saved.Current.DryRun {
			rate = usual.times(float64(saved.Current.Replicas))
		}
		awake := now.Sub(since.Time) - time.Duration(slept.Seconds)*time.Second
		report.Sidecars = report.Sidecars.plus(rate.times(max(awake, 0).Hours()))
	}
	report.Net = report.Saved.plus(report.Sidecars.plus(report.Placeholders).times(-1))
	if all, err := p.sleepers(ctx, ""); err == nil && len(in.parts) > 0 && len(sleepers) > 0 {
		share := float64(len(sleepers)) / float64(max(len(counted(all)), len(sleepers)))
		report.Lull = new(in.ownRequests().times(share * now.Sub(report.Since.Time).Hours()))
		report.Net = report.Net.plus(report.Lull.times(-1))
	}
	return report, nil
}

// sidecarRequests sums the running sidecars by workload. usual is one sidecar, for a workload with no pod.
func (p *plugin) sidecarRequests(ctx context.Context, in *installation) (byWorkload map[api.Ref]hours, usual hours, err error) {
	var pods corev1.PodList
	if err := p.client.List(ctx, &pods, client.InNamespace(p.scope()), client.MatchingLabels{api.Injected: "true"}); err != nil {
		return nil, usual, fmt.Errorf("list the pods of %s: %w", describeScope(p.scope()), err)
	}
	byWorkload, usual = map[api.Ref]hours{}, hourly(in.sidecar.Resources.Requests)
	for _, pod := range pods.Items {
		ref, _ := api.ParseTarget(pod.Namespace, pod.Annotations[api.Target])
		for _, container := range pod.Spec.Containers {
			if container.Name == api.SidecarContainer && pod.DeletionTimestamp == nil {
				byWorkload[ref] = byWorkload[ref].plus(hourly(container.Resources.Requests))
				usual = cmp.Or(usual, hourly(container.Resources.Requests))
			}
		}
	}
	return byWorkload, usual, nil
}

func (in *installation) ownRequests() (rate hours) {
	for _, d := range in.parts {
		for _, container := range d.Spec.Template.Spec.Containers {
			rate = rate.plus(hourly(container.Resources.Requests).times(float64(ptr.Deref(d.Spec.Replicas, 1))))
		}
	}
	return rate
}

func (p *plugin) printSavings(r savingsReport) error {
	rows := [][]string{{"NAMESPACE", "WORKLOAD", "ASLEEP", "CPU HOURS", "GiB HOURS"}}
	add := func(namespace, name string, seconds int64, h hours) {
		asleep := ""
		if namespace != "" {
			asleep = duration.HumanDuration(time.Duration(seconds) * time.Second)
		}
		rows = append(rows, append([]string{namespace, name, asleep}, h.cells()...))
	}
	dryRun := false
	for _, w := range r.Workloads {
		if w.SleptSeconds > 0 || w.WouldHaveSleptSeconds == 0 {
			add(w.Workload.Namespace, short(w.Workload), w.SleptSeconds, w.Saved)
		}
		if w.WouldHaveSleptSeconds > 0 {
			add(w.Workload.Namespace, short(w.Workload)+" (dry-run)", w.WouldHaveSleptSeconds, w.WouldHaveSaved)
			dryRun = true
		}
	}
	add("", "Not requested", 0, r.Saved)
	add("", "Lull's sidecars", 0, r.Sidecars.times(-1))
	if r.Placeholders != (hours{}) {
		add("", "Lull's placeholders", 0, r.Placeholders.times(-1))
	}
	if r.Lull != nil {
		add("", "Lull's Deployments", 0, r.Lull.times(-1))
	}
	add("", "Net, over "+p.age(r.Since.Time), 0, r.Net)
	if dryRun {
		add("", "Net without dry-run", 0, r.Net.plus(r.WouldHaveSaved))
	}
	if err := p.table(p.allNamespaces, rows); err != nil {
		return err
	}
	if r.Lull == nil {
		p.notef("Lull's own Deployments are not subtracted: that takes the right to read them, and all Sleepers.")
	}
	return nil
}
