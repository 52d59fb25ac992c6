package activator

import (
	"lull.dev/lull/api"
	"lull.dev/lull/controller/metrics"
)

// reserve is how many connections a workload may have even when the activator is full of spliced ones,
// which cannot be turned out.
const reserve = 100

// room shares a bounded number of connections, held and spliced, between workloads. When it is full, a
// newcomer takes the place of a connection of whichever workload holds the most. Activator.mu covers it.
type room struct {
	limit, used int
	// accounts counts each workload's connections.
	accounts map[api.Ref]int
	// holding are the gates whose loop runs.
	holding map[*gate]struct{}
	// waiting counts, for each workload, the held connections that are its load.
	waiting map[api.Ref]int
	report  func(api.Ref, int)
}

func newRoom(limit int, report func(api.Ref, int)) room {
	return room{limit: limit, report: report, accounts: map[api.Ref]int{}, holding: map[*gate]struct{}{}, waiting: map[api.Ref]int{}}
}

// accountOf is who pays for a target's connections: its first workload, or the Service that has none.
func accountOf(target *Target) api.Ref {
	if len(target.Workloads) > 0 {
		return target.Workloads[0]
	}
	return api.Ref{Namespace: target.Service.Namespace, Kind: "Service", Name: target.Service.Name}
}

// admit makes room for one connection at a gate. The caller must refuse the one that it turns out, if any.
func (r *room) admit(g *gate, c *held) (evicted *held, from *gate, admitted bool) {
	c.account = accountOf(g.target())
	if r.used >= r.limit {
		for other := range r.holding {
			if len(other.queue) > 0 && (from == nil || r.accounts[other.queue[0].account] > r.accounts[from.queue[0].account]) {
				from = other
			}
		}
		switch own := r.accounts[c.account]; {
		case from != nil && r.accounts[from.queue[0].account] > own+1:
			evicted = from.evict(true)
		case g.finished > 0:
			evicted, from = g.evict(false), g
		case own >= min(reserve, r.limit) || r.used >= 2*r.limit:
			return nil, nil, false
		}
		if evicted != nil {
			r.leave(evicted)
		}
	}
	r.used++
	r.accounts[c.account]++
	return evicted, from, true
}

func (r *room) leave(c *held) {
	r.used--
	if r.accounts[c.account]--; r.accounts[c.account] == 0 {
		delete(r.accounts, c.account)
	}
}

// tally brings the counts that others see up to date with a gate.
func (r *room) tally(g *gate, load int) {
	holds, workloads := len(g.queue)+g.dialing, g.target().Workloads
	metrics.Held.Add(float64(holds - g.tallied.holds))
	changed := map[api.Ref]int{}
	for _, ref := range g.tallied.workloads {
		changed[ref] -= g.tallied.load
	}
	for _, ref := range workloads {
		changed[ref] += load
	}
	for ref, change := range changed {
		if change == 0 {
			continue
		}
		r.waiting[ref] += change
		if r.report(ref, r.waiting[ref]); r.waiting[ref] == 0 {
			delete(r.waiting, ref)
		}
	}
	g.tallied = tallied{holds, load, workloads}
}

type tallied struct {
	holds, load int
	workloads   []api.Ref
}
