package admin

import (
	"net/http"
	"time"

	"github.com/tiercache/tiercache/tiered"
)

// verifyReply is a [tiered.Verdict].
type verifyReply struct {
	keyText
	Instance    string         `json:"instance"`
	Finding     tiered.Finding `json:"finding"`
	Source      *rowReply      `json:"source"`
	SourceError string         `json:"source_error,omitempty"`
	L1          *verifiedReply `json:"l1"`
	L2          *verifiedReply `json:"l2"`
	L2Error     string         `json:"l2_error,omitempty"`
	Filtered    bool           `json:"filtered"`
	Reads       []readReply    `json:"reads"`
	MoreReads   bool           `json:"more_reads"`
	Writes      []writeReply   `json:"writes"`
	WritesSince time.Time      `json:"writes_since,omitzero"`
	WritesError string         `json:"writes_error,omitempty"`
}

type rowReply struct {
	Found     bool     `json:"found"`
	Bytes     int64    `json:"bytes"`
	Version   *int64   `json:"version,omitempty,string"` // as text, which JavaScript does not round
	Tags      []string `json:"tags,omitempty"`
	BuiltFrom []string `json:"built_from,omitempty"`
	JSON      string   `json:"value,omitempty"`
}

type verifiedReply struct {
	copyReply
	rowReply
	EncodedBytes int    `json:"encoded_bytes,omitempty"`
	Difference   string `json:"difference,omitempty"`
}

type readReply struct {
	Cache string `json:"cache"`
	keyText
}

type writeReply struct {
	At       time.Time `json:"at"`
	Kind     string    `json:"kind"`
	Instance string    `json:"instance,omitempty"`
	Cache    string    `json:"cache,omitempty"`
	Key      string    `json:"key,omitempty"`
	Tag      string    `json:"tag,omitempty"`
}

func (h *handler) verifyKey(c *call) error {
	v, err := c.cache.Verify(c.r.Context(), c.key)
	if err != nil {
		return err
	}
	found := verifyReply{
		keyText: textOf(c.key), Instance: h.group.Instance(), Finding: v.Finding,
		SourceError: errorText(v.SourceErr), L1: h.verifiedOf(v.L1), L2: h.verifiedOf(v.L2), L2Error: errorText(v.L2Err), Filtered: v.Filtered,
		Reads: []readReply{}, MoreReads: v.MoreReads, Writes: []writeReply{}, WritesSince: v.WritesSince, WritesError: errorText(v.WritesErr),
	}
	if v.Source != nil {
		found.Source = new(h.rowOf(*v.Source))
	}
	for _, read := range v.Reads {
		found.Reads = append(found.Reads, readReply{read.Cache, textOf(read.Key)})
	}
	for _, write := range v.Writes {
		found.Writes = append(found.Writes, writeReply(write))
	}
	return reply(c, http.StatusOK, found)
}

func (h *handler) rowOf(row tiered.RowStatus) rowReply {
	if !h.showValues {
		row.JSON = ""
	}
	return rowReply(row)
}

func (h *handler) verifiedOf(v *tiered.VerifiedCopy) *verifiedReply {
	if v == nil {
		return nil
	}
	return &verifiedReply{*copyOf(&v.CopyStatus), h.rowOf(v.RowStatus), v.EncodedBytes, v.Difference}
}
