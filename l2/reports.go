package l2

import (
	"context"

	"github.com/tiercache/tiercache/internal/wire"
)

func (t *tier) Report(ctx context.Context, report string) error    { return t.Fleet.Report(ctx, report) }
func (t *tier) Members(ctx context.Context) ([]wire.Member, error) { return t.Fleet.Members(ctx) }
func (t *tier) RememberedMembers() []wire.Member                   { return t.Fleet.RememberedMembers() }
func (t *tier) Dismiss(ctx context.Context, instance string) error {
	return t.Fleet.Dismiss(ctx, instance)
}
