package v1alpha1

import "time"

// Totals adds the sleep in progress to those that have ended.
func (s *Savings) Totals(now time.Time) (slept, wouldHaveSlept Saved) {
	if s == nil {
		return Saved{}, Saved{}
	}
	slept, wouldHaveSlept = s.Slept, s.WouldHaveSlept
	if s.Current == nil {
		return slept, wouldHaveSlept
	}
	total := &slept
	if s.Current.DryRun {
		total = &wouldHaveSlept
	}
	seconds := max(0, int64(now.Sub(s.Current.Since.Time).Seconds()))
	total.Seconds += seconds
	total.MillicoreSeconds += seconds * s.Current.Requests.Cpu().MilliValue()
	total.MebibyteSeconds += seconds * (s.Current.Requests.Memory().Value() >> 20)
	return slept, wouldHaveSlept
}
