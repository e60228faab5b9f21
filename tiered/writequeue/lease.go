package writequeue

import (
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/wait"
)

var errLeaseLost = errors.New("the lease on the partition was lost")

// lease is one consumer's exclusive right to a partition. Redis stores the lease's id as the partition's owner, and
// refuses scripts that come with another.
type lease struct {
	partition *partition
	id        string
	length    time.Duration

	held    context.Context // ends when the lease is lost, or may have run out
	lose    context.CancelCauseFunc
	renewer chan struct{} // closed when renewing has stopped
}

// acquire returns redis.Nil while another consumer has the partition.
func acquire(ctx context.Context, p *partition, id string, length time.Duration) (*lease, error) {
	asked := time.Now()
	if err := p.run(ctx, acquireScript, id, length.Microseconds()).Err(); err != nil {
		return nil, err
	}
	l := &lease{partition: p, id: id, length: length, renewer: make(chan struct{})}
	l.held, l.lose = context.WithCancelCause(context.Background())
	go l.keepRenewing(asked)
	return l, nil
}

// keepRenewing renews the lease until it is lost or released. It counts the lease's length from before each request was
// sent, so that the lease runs out here no later than in Redis.
func (l *lease) keepRenewing(asked time.Time) {
	defer close(l.renewer)
	expiry := time.AfterFunc(l.length-time.Since(asked), func() { l.lose(errLeaseLost) })
	defer expiry.Stop()
	for wait.Sleep(l.held, l.length/5) {
		asked := time.Now()
		if l.renew(l.held) == nil {
			expiry.Reset(l.length - time.Since(asked))
		}
	}
}

func (l *lease) renew(ctx context.Context) error {
	return l.run(ctx, renewScript, l.length.Microseconds()).Err()
}

func (l *lease) run(ctx context.Context, script *redis.Script, args ...any) *redis.Cmd {
	cmd := l.partition.run(ctx, script, append([]any{l.id}, args...)...)
	if errors.Is(cmd.Err(), redis.Nil) {
		l.lose(errLeaseLost)
		cmd.SetErr(errLeaseLost)
	}
	return cmd
}

// release gives the lease up, so that the next consumer need not wait for it to run out. A failure is ignored, since
// the lease then runs out as usual.
func (l *lease) release() {
	l.lose(nil)
	l.run(context.Background(), releaseScript)
	<-l.renewer
}
