package writequeue

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/redis/go-redis/v9"
)

var (
	errLayout  = errors.New("the queue in Redis has another layout")
	policyLine = regexp.MustCompile(`(?m)^maxmemory_policy:(\S+)`)
)

// fitness is what the last conclusive check of Redis allows.
type fitness struct {
	refusal  error // why writes are refused, or nil
	consumes bool
}

func isUnfit(err error) bool {
	return errors.Is(err, ErrEvictable) || errors.Is(err, errLayout) || isRefusal(err)
}

// watchFitness keeps checking, because a policy can be changed and a promoted
// replica may have another.
func (q *Queue[K, V]) watchFitness() {
	for {
		interval := q.config.Lease
		if q.fitness.Load().refusal != nil {
			interval /= 10
		}
		if !pause(q.open, interval) {
			return
		}
		_ = q.checkFitness() // logged there, if anything changed
	}
}

func (q *Queue[K, V]) checkFitness() error {
	ctx, cancel := context.WithTimeout(q.open, q.config.Timeout)
	defer cancel()
	// The policy comes first, so that a refused Redis is left as it was.
	err := q.conn.EachMaster(ctx, checkPolicy)
	if err == nil {
		err = q.checkLayout(ctx)
	}
	last := q.fitness.Load()
	if err != nil && !isUnfit(err) {
		q.conn.Refresh(ctx)
		if last != nil {
			return err // an outage says nothing new
		}
		err = fmt.Errorf("no check of Redis has succeeded yet: %w", err)
	}
	// Under a bad policy, what is already queued is best applied soon.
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

// checkPolicy asks INFO, because hosted Redis often forbids CONFIG.
func checkPolicy(ctx context.Context, master redis.Cmdable) error {
	info, err := master.Info(ctx, "memory").Result()
	if err != nil {
		return fmt.Errorf("read the eviction policy: %w", err)
	}
	policy := "not reported"
	if line := policyLine.FindStringSubmatch(info); line != nil {
		policy = line[1]
	}
	if policy != "noeviction" && !strings.HasPrefix(policy, "volatile-") {
		return fmt.Errorf("%w: maxmemory-policy is %s; use noeviction or volatile-*", ErrEvictable, policy)
	}
	return nil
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
