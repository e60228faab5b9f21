package wire

import "context"

// Announcement keeps in Redis what an open Write will invalidate. Package announce of l2 documents the methods.
type Announcement interface {
	Add(ctx context.Context, cache string, keys ...string)
	AddClear(ctx context.Context, cache string)
	End(invalidated bool)
}

// noAnnouncement is that of a group without Redis, whose entries die with the process.
type noAnnouncement struct{}

func (noAnnouncement) Add(context.Context, string, ...string) {}
func (noAnnouncement) AddClear(context.Context, string)       {}
func (noAnnouncement) End(bool)                               {}
