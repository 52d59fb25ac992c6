package workload

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/robfig/cron/v3"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"lull.dev/lull/api"
)

// jobKind is a kind by which an operator is asked for work that needs the pods, such as a backup. It has the group and the version of
// the operator's own kind. Its fields are dotted paths.
type jobKind struct {
	Kind string `json:"kind"`
	// NameField names the object that it works on.
	NameField string `json:"nameField"`
	// IgnoreWhen has what shows that one has ended or is suspended. Any one of them will do.
	IgnoreWhen []map[string]any `json:"ignoreWhen"`
	// Schedule is for a kind that recurs.
	Schedule *struct {
		// Field has a cron expression, whose next run counts from the time in LastRunField, or else from the object's creation.
		Field        string `json:"field"`
		LastRunField string `json:"lastRunField"`
		// Seconds says that the expression begins with a field for those.
		Seconds bool `json:"seconds"`
	} `json:"schedule"`
}

func (k jobKind) incomplete() bool {
	return k.Kind == "" || k.NameField == "" || k.Schedule != nil && (k.Schedule.Field == "" || k.Schedule.LastRunField == "")
}

// OperatorJob is work for which an operator needs a workload's pods.
type OperatorJob struct {
	api.Ref
	// Due is its next run, which lies in the past until the operator has begun that. It is zero for one that is under way.
	Due time.Time
	// Unreadable says why Lull cannot tell when it is due.
	Unreadable error
}

// OperatorJobs lists the jobs of an operator's object that are under way or scheduled, by kind and name.
func (v *View) OperatorJobs(ctx context.Context, w *Workload) (jobs []OperatorJob, _ error) {
	p, patched := w.Kind.adapter.(*patchedAdapter)
	if !patched {
		return nil, nil
	}
	for _, kind := range p.Jobs {
		list := &unstructured.UnstructuredList{}
		list.SetGroupVersionKind(w.Kind.GroupVersion().WithKind(kind.Kind + "List"))
		if err := v.Cache.List(ctx, list, client.InNamespace(w.Ref.Namespace), shared); err != nil && !meta.IsNoMatchError(err) {
			return nil, fmt.Errorf("list the %s objects of %s: %w", kind.Kind, w.Ref, err)
		}
		for _, object := range pointers(list.Items) {
			if job, pending := kind.read(object, w.Ref.Name); pending {
				jobs = append(jobs, job)
			}
		}
	}
	slices.SortFunc(jobs, func(a, b OperatorJob) int { return strings.Compare(a.Target(), b.Target()) })
	return jobs, nil
}

func (k jobKind) read(object *unstructured.Unstructured, workload string) (job OperatorJob, pending bool) {
	if stringAt(object, k.NameField) != workload ||
		slices.ContainsFunc(k.IgnoreWhen, func(state map[string]any) bool { return matchesPatch(object.Object, state) }) {
		return job, false
	}
	job.Ref = api.Ref{Namespace: object.GetNamespace(), Kind: k.Kind, Name: object.GetName()}
	if k.Schedule == nil {
		return job, true
	}
	// An operator's container is on UTC unless it is told otherwise.
	schedule, err := ParseCron(stringAt(object, k.Schedule.Field), "UTC", k.Schedule.Seconds)
	if err != nil {
		job.Unreadable = err
		return job, true
	}
	last, err := time.Parse(time.RFC3339, stringAt(object, k.Schedule.LastRunField))
	if err != nil {
		last = object.GetCreationTimestamp().Time
	}
	job.Due = schedule.Next(last.UTC())
	return job, !job.Due.IsZero() // 30 February never comes
}

// ParseCron reads an expression in a time zone, unless it names its own.
func ParseCron(text, zone string, seconds bool) (cron.Schedule, error) {
	fields := cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow | cron.Descriptor
	if seconds {
		fields |= cron.Second | cron.DowOptional
	}
	if !strings.HasPrefix(text, "TZ=") && !strings.HasPrefix(text, "CRON_TZ=") {
		text = "TZ=" + zone + " " + text
	}
	return cron.NewParser(fields).Parse(text + " ") // the parser panics on a time zone with no space after it
}
