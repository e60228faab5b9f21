package fleet

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

// checkEvery is how often one instance of the fleet reads all the reports, to record the departures even if nobody asks for the list.
const checkEvery = 5 * time.Second

var (
	writeReportScript = transport.NewScript(transport.Lua(lua, "reports_write"))
	readReportsScript = transport.NewScript(transport.Lua(lua, "reports_read"))
	departuresScript  = transport.NewScript(transport.Lua(lua, "departures"))
)

// Report stores what this instance says of itself, and keeps its copy of the departures in step
// with Redis's. An empty report takes it off the list for good.
func (f *Fleet) Report(ctx context.Context, report string) error {
	reply, err := f.t.Ask(ctx, writeReportScript.On([]string{f.t.ControlKey("reports1")},
		f.log.Instance, report, transport.Millis(keepSilent), transport.Millis(wire.SilentAfter), maxSilent, transport.Millis(checkEvery))).StringSlice()
	if err != nil || len(reply) != 3 {
		return cmp.Or(err, badReply("stores a report", reply))
	}
	now, revision, mustCheck := timeOf(reply[0]), reply[1], reply[2] == "1"
	if report == "" {
		return f.record(ctx, f.log.Instance, departure{closed, now, now.Add(-time.Since(f.began))})
	}
	if mustCheck && f.directory.hasCompany() {
		if _, err := f.read(ctx); err != nil {
			return err
		}
	}
	if f.directory.needsSync(revision) {
		return f.syncDepartures(ctx, nil)
	}
	return nil
}

// Members lists, in no order, the instances that are running or silent.
func (f *Fleet) Members(ctx context.Context) ([]wire.Member, error) {
	r, err := f.read(ctx)
	if err != nil {
		return nil, err
	}
	return f.directory.list(r), nil
}

// RememberedMembers is Members for when Redis does not answer.
func (f *Fleet) RememberedMembers() []wire.Member { return f.directory.remembered() }

// Dismiss takes a silent instance off the list until it is heard again.
func (f *Fleet) Dismiss(ctx context.Context, instance string) error {
	members, err := f.Members(ctx)
	if err != nil {
		return err
	}
	if d := f.directory.departureOf(instance); d.vanished() {
		d.fate = dismissed
		return f.record(ctx, instance, d)
	}
	if slices.ContainsFunc(members, func(m wire.Member) bool { return m.Name == instance }) {
		return wire.ErrNotSilent
	}
	return wire.ErrNoInstance
}

// record gives Redis a departure. This instance's copy gets it only from there, so a call that fails leaves that as it was.
func (f *Fleet) record(ctx context.Context, instance string, d departure) error {
	var stored map[string]string // the first edit guesses that there is no record, which saves a closing instance a round trip
	for {
		wanted := departures{instance: d}
		wanted.merge(stored)
		to := wanted[instance].encode()
		if to == stored[instance] {
			return nil
		}
		r, _, err := f.editDepartures(ctx, []edit{{instance, stored[instance], to}})
		if err != nil {
			return err
		}
		f.directory.learn(r)
		stored = r.departures
	}
}

// read fetches all that Redis has of the fleet, and records the departures that it shows.
func (f *Fleet) read(ctx context.Context) (reading, error) {
	keys := []string{f.t.ControlKey("reports1"), f.t.ControlKey("roster1"), f.t.ControlKey("departures1")}
	reply, err := f.t.Ask(ctx, readReportsScript.On(keys)).StringSlice()
	if err != nil || len(reply)%3 != 1 {
		return reading{}, cmp.Or(err, badReply("reads the reports", reply))
	}
	r := decodeReading(reply)
	if edits := f.directory.learn(r); len(edits) > 0 {
		_ = f.syncDepartures(ctx, edits) // the reading holds without it, and the next one tries again
	}
	return r, nil
}

// decodeReading takes the reply of lua/reports_read.lua, in which the reports come first.
func decodeReading(reply []string) reading {
	r := reading{now: timeOf(reply[0]), sightings: map[string]sighting{}, departures: map[string]string{}}
	for item := range slices.Chunk(reply[1:], 3) {
		switch kind, name, value := item[0], item[1], item[2]; kind {
		case "r":
			millis, report, isReport := strings.Cut(value, " ")
			if at := timeOf(millis); isReport && r.now.Sub(at).Abs() <= keepSilent {
				r.sightings[name] = sighting{report: report, reported: at, heard: at, started: startOf(report, at), left: report == ""}
			}
		case "o":
			s := r.sightings[name]
			s.heard = later(s.heard, timeOf(value).Add(-MemberLife))
			r.sightings[name] = s
		case "d":
			r.departures[name] = value
		}
	}
	return r
}

// startOf returns when an instance started, or zero. It goes by the uptime, so that the hosts' clocks need not agree.
func startOf(report string, reported time.Time) time.Time {
	var fields struct {
		Uptime time.Duration `json:"uptime_ns"`
	}
	if json.Unmarshal([]byte(report), &fields) != nil || fields.Uptime <= 0 {
		return time.Time{}
	}
	return reported.Add(-fields.Uptime.Truncate(time.Millisecond))
}

// syncDepartures makes the edits, takes in Redis's copy of the departures, and gives it what it still lacks.
// If another instance's edits get in the way of that, the next report tries again.
func (f *Fleet) syncDepartures(ctx context.Context, edits []edit) error {
	for range 2 {
		r, revision, err := f.editDepartures(ctx, edits)
		if err != nil {
			return err
		}
		if edits = f.directory.learn(r); len(edits) == 0 {
			f.directory.synced(revision)
			break
		}
	}
	return nil
}

// editDepartures returns Redis's copy of the departures as it is after the edits.
func (f *Fleet) editDepartures(ctx context.Context, edits []edit) (r reading, revision string, err error) {
	keys, args := []string{f.t.ControlKey("departures1"), f.t.ControlKey("reports1")}, []any{transport.Millis(keepSilent)}
	for _, e := range edits {
		keys, args = append(keys, f.t.ControlKey("left1:"+e.name)), append(args, e.name, e.from, e.to)
	}
	reply, err := f.t.Ask(ctx, departuresScript.On(keys, args...)).StringSlice()
	if err != nil || len(reply) == 0 || len(reply)%2 != 0 {
		return r, "", cmp.Or(err, badReply("edits the departures", reply))
	}
	r = reading{now: timeOf(reply[0]), departures: map[string]string{}}
	for field := range slices.Chunk(reply[2:], 2) {
		r.departures[field[0]] = field[1]
	}
	return r, reply[1], nil
}

// timeOf reads Unix milliseconds. Zero, or anything else than a number, gives the zero time.
func timeOf(millis string) time.Time {
	if n := int64(transport.Number(millis)); n > 0 {
		return time.UnixMilli(n)
	}
	return time.Time{}
}

func badReply(job string, reply []string) error {
	return fmt.Errorf("the script that %s returned %d values", job, len(reply))
}
