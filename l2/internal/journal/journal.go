// Package journal stores the fleet's record of what operators did.
//
// Its Redis keys, after "<prefix>:#{<prefix>}:", are the hashes "journal1:<part>", with a field for each record.
// A hash is used because storing a record again, as after a lost reply, then changes nothing.
package journal

import (
	"context"
	"embed"

	"github.com/tiercache/tiercache/internal/wire"
	"github.com/tiercache/tiercache/l2/internal/transport"
)

//go:embed lua
var lua embed.FS

var (
	storeScript = transport.NewScript(transport.Lua(lua, "store"))
	readScript  = transport.NewScript(transport.Lua(lua, "read"))
)

// Store is a [wire.JournalStore].
type Store struct{ t *transport.Transport }

// New sends nothing.
func New(t *transport.Transport) Store { return Store{t} }

func (s Store) keys(parts ...string) (keys []string) {
	for _, part := range parts {
		keys = append(keys, s.t.ControlKey("journal1:"+part))
	}
	return keys
}

// StoreJournal is as in [wire.JournalStore].
func (s Store) StoreJournal(ctx context.Context, part string, limit int, records []wire.JournalRecord) error {
	args := []any{limit}
	for _, r := range records {
		args = append(args, r.ID, r.Text, r.Provisional)
	}
	return s.t.Ask(ctx, storeScript.On(s.keys(part), args...)).Err()
}

// ReadJournal is as in [wire.JournalStore].
func (s Store) ReadJournal(ctx context.Context, parts ...string) ([]string, error) {
	return s.t.Ask(ctx, readScript.On(s.keys(parts...))).StringSlice()
}
