package valuetype

import (
	"testing"
	"time"
)

func TestShapeGolden(t *testing.T) {
	for got, want := range map[string]string{
		Shape[tree]():    `{"ByLevel" map[int8]#0;"Children" []*#0;"Name" string;}`,
		Shape[list]():    `[]#0`,
		Shape[account](): `{"-" string;"Created" time.Time={};"Deleted" *#1;"ID" quoted uint64;"Label" string;"Odd" string;"Phone" string;"Score" float64;}`,
		Shape[invoice](): `{"Rate" json.Number=string;"Tip" *{"Cents" int;"Currency" string;};"Total" #1;}`,
		Shape[event]():   `valuetype.event={"Name" string;"Time" time.Time={};}`,
		Shape[struct {
			_ struct{}      `cbor:",toarray"`
			B [2]any        `json:"-" cbor:"b"`
			A time.Duration `protobuf:"varint,1"`
		}](): `{"_" cbor:",toarray" {};"B" cbor:"b" [2]interface;"A" protobuf:"varint,1" int64;}`,
	} {
		if got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}
