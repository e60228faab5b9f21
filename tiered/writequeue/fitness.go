package writequeue

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/tiercache/tiercache/internal/wait"
)

var (
	errLayout  = errors.New("the queue in Redis has another layout")
	policyLine = regexp.MustCompile(`(?m)^maxmemory_policy:(\S+)`)
)

// fitness says whether the queue may enqueue and consume, going by the last check of Redis's eviction policy and of the
// queue's layout. A check that cannot reach Redis leaves an earlier result in force.
type fitness struct {
	refusal  error // why writes are refused, or nil
	consumes bool
}

func isUnfit(err error) bool {
	return errors.Is(err, ErrEvictable) || errors.Is(err, errLayout) || isRefusal(err)
}

// watchFitness repeats the check until the queue closes, because the eviction policy can be changed and a promoted
// replica may have another.
func (q *Queue[K, V]) watchFitness() {
	for {
		interval := q.config.Lease
		if q.fitness.Load().refusal != nil {
			interval /= 10
		}
		if !wait.Sleep(q.open, interval) {
			return
		}
		_ = q.checkFitness() // logged there, if anything changed
	}
}

func (q *Queue[K, V]) checkFitness() error {
	err := call(q.open, q.conn, q.config.Timeout, q.checkRedis)
	last := q.fitness.Load()
	if err != nil && !isUnfit(err) {
		if last != nil {
			return err // an outage says nothing new
		}
		err = fmt.Errorf("no check of Redis has succeeded yet: %w", err)
	}
	// Under a policy that could evict them, the writes already queued are best applied soon. So consumers that were
	// running go on, unless the layout is wrong.
	drains := last != nil && last.consumes && !errors.Is(err, errLayout)
	q.fitness.Store(&fitness{refusal: err, consumes: err == nil || drains})
	switch {
	case last == nil && isUnfit(err): // New returns it
	case err != nil && (last == nil || last.refusal == nil || last.refusal.Error() != err.Error()):
		q.log.Error("write queue refuses writes", "error", err)
	case err == nil && last != nil && last.refusal != nil:
		q.log.Info("write queue accepts writes")
	}
	return err
}

// checkRedis checks the eviction policy before the layout. Checking the layout may store it, and nothing should be left
// in a Redis that the queue refuses.
func (q *Queue[K, V]) checkRedis(ctx context.Context) error {
	err := q.conn.EachMaster(ctx, q.checkPolicy)
	if errors.Is(err, ErrEvictable) {
		// The connection may lead to a demoted master. The queue sends no writes while it refuses the policy, so only
		// this probe gets the READONLY error that makes go-redis reconnect.
		if probe := masterScript.Run(ctx, q.conn, []string{q.partitions[0].state}).Err(); redis.IsReadOnlyError(probe) {
			return probe
		}
	}
	if err != nil {
		return err
	}
	return q.checkLayout(ctx)
}

// checkPolicy asks INFO, because hosted Redis often forbids CONFIG.
func (q *Queue[K, V]) checkPolicy(ctx context.Context, master redis.Cmdable) error {
	const remedy = "if it is noeviction or volatile-*, say so in field EvictionPolicy"
	info, err := master.Info(ctx, "memory").Result()
	line := policyLine.FindStringSubmatch(info)
	switch {
	case err != nil && !isRefusal(err):
		return fmt.Errorf("read the eviction policy: %w", err)
	case line != nil && !keepsQueue(line[1]):
		return fmt.Errorf("%w: maxmemory-policy is %s; use noeviction or volatile-*", ErrEvictable, line[1])
	case line != nil || q.config.EvictionPolicy != "":
		return nil
	case err != nil:
		return fmt.Errorf("read the eviction policy (%s): %w", remedy, err)
	}
	return fmt.Errorf("%w: maxmemory-policy is not reported; %s", ErrEvictable, remedy)
}

// keepsQueue reports whether an eviction policy spares keys without a TTL.
func keepsQueue(policy string) bool {
	return policy == "noeviction" || strings.HasPrefix(policy, "volatile-")
}

// checkLayout refuses another number of partitions, which would put one key's
// writes in two streams.
func (q *Queue[K, V]) checkLayout(ctx context.Context) error {
	key := fmt.Sprintf("%s:#queue:{%s}:layout", q.config.Prefix, q.cache.Name())
	ours := fmt.Sprintf("format=%s partitions=%d", formatVersion, q.config.Partitions)
	stored, err := layoutScript.Run(ctx, q.conn, []string{key}, ours).Text()
	if err != nil {
		return fmt.Errorf("read the layout: %w", err)
	}
	if stored != ours {
		return fmt.Errorf("field Partitions: %w: %q, not %q", errLayout, stored, ours)
	}
	return nil
}
