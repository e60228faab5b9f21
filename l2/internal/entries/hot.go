package entries

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"slices"
	"time"

	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

// A report is hotMagic and then, for each key, its heat and length as uvarints and its bytes.
const (
	hotMagic       = "th1"
	maxReportBytes = 1 << 20
	reportsKept    = 4
	reportLife     = 24 * time.Hour
)

var hotScript = transport.NewScript(transport.Lua(lua, "hot"))

// ShareHot reports this instance's hot keys to the fleet, as many of the first as fit in 1 MiB.
func (c *Cache) ShareHot(hot []wire.HotKey) error {
	if !c.Readable() {
		return transport.ErrDown
	}
	return c.t.Ask(c.t.Life, hotScript.On([]string{c.sideKey("hot")}, encodeReport(hot), reportsKept-1, transport.Millis(reportLife))).Err()
}

// FleetHot merges the fleet's latest reports, hottest key first.
func (c *Cache) FleetHot(ctx context.Context) ([]wire.HotKey, error) {
	if !c.Readable() {
		return nil, transport.ErrDown
	}
	list := transport.Plain("lrange", c.sideKey("hot"), 0, reportsKept-1)
	if errs := c.t.Send(ctx, new(wire.Attempt), transport.Request{Commands: []transport.Command{list}, ReplyBytes: maxReportBytes}); errs != nil {
		return nil, errs[0]
	}
	reports, err := list.StringSlice()
	if err != nil && !transport.IsWrongType(err) {
		return nil, err
	}
	heat := map[string]uint64{}
	for _, report := range reports {
		for _, k := range decodeReport([]byte(report)) {
			heat[k.Key] += k.Heat
		}
	}
	merged := make([]wire.HotKey, 0, len(heat))
	for key, sum := range heat {
		merged = append(merged, wire.HotKey{Key: key, Heat: sum})
	}
	slices.SortFunc(merged, func(a, b wire.HotKey) int { return cmp.Compare(b.Heat, a.Heat) })
	return merged, nil
}

func encodeReport(hot []wire.HotKey) []byte {
	report := []byte(hotMagic)
	for _, k := range hot {
		if len(report)+len(k.Key)+2*binary.MaxVarintLen64 > maxReportBytes {
			break
		}
		report = binary.AppendUvarint(report, k.Heat)
		report = binary.AppendUvarint(report, uint64(len(k.Key)))
		report = append(report, k.Key...)
	}
	return report
}

// decodeReport returns nothing for a report that is damaged or of another format.
func decodeReport(report []byte) (hot []wire.HotKey) {
	rest, ok := bytes.CutPrefix(report, []byte(hotMagic))
	if !ok || len(report) > maxReportBytes {
		return nil
	}
	for in := bytes.NewBuffer(rest); in.Len() > 0; {
		heat, heatErr := binary.ReadUvarint(in)
		length, err := binary.ReadUvarint(in)
		if heatErr != nil || err != nil || length > uint64(in.Len()) {
			return nil
		}
		hot = append(hot, wire.HotKey{Key: string(in.Next(int(length))), Heat: heat})
	}
	return hot
}
