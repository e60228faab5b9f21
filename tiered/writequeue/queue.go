package writequeue

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/tiercache/tiercache/internal/entry"
	"github.com/tiercache/tiercache/internal/logqueue"
	"github.com/tiercache/tiercache/internal/plumbing"
	"github.com/tiercache/tiercache/internal/redisconn"
	"github.com/tiercache/tiercache/tiered"
)

var (
	// ErrFull means that a write was not queued, because its partition is at
	// MaxWrites or MaxBytes. Try later, and see whether writes are set aside.
	ErrFull = errors.New("the queue is full")

	// ErrEvictable means that Redis could evict queued writes. Give the queue a
	// Redis whose maxmemory-policy is noeviction or volatile-*.
	ErrEvictable = errors.New("the eviction policy could drop queued writes")
)

// Write is one queued change of a key.
type Write[K comparable, V any] struct {
	Key    K
	Value  V // zero for a delete
	Delete bool

	// Sequence grows with each write of a key, and is the same on every delivery.
	// A database that stores it, and ignores a write whose Sequence is not higher,
	// is safe from repeats and from a consumer that was paused and replaced.
	Sequence int64
}

// Queue is one instance's end of a cache's write queue. It is safe for concurrent use.
type Queue[K comparable, V any] struct {
	cache  *tiered.Cache[K, V]
	config Config[K, V]
	values *entry.Encoding[V]
	conn   *redisconn.Conn
	// log writes through logQueue. A consumer logs while it holds a lease, so a handler that blocked it would stop the
	// partition for the whole fleet.
	log        *slog.Logger
	logQueue   logqueue.Queue
	partitions []*partition
	fitness    atomic.Pointer[fitness]

	open    context.Context // ends when Close begins
	shut    context.CancelFunc
	workers sync.WaitGroup
	close   func() error
}

// New joins the queue that is named after cache and, if config has an Apply,
// starts to consume it. It fails if Redis is unfit to hold the queue. If Redis
// cannot be reached, New succeeds, and writes are refused until it can.
func New[K comparable, V any](cache *tiered.Cache[K, V], config Config[K, V]) (*Queue[K, V], error) {
	if cache == nil {
		return nil, errors.New("writequeue: the cache is nil")
	}
	q := &Queue[K, V]{cache: cache, config: config}
	q.log = q.logQueue.Logger(plumbing.GroupOf(cache.Group()).Logger.With("queue", cache.Name()))
	if err := q.connect(); err != nil {
		q.logQueue.Close()
		return nil, q.wrap(err)
	}
	q.values = entry.NewEncoding[V](q.config.Codec, tiered.Codec[V](tiered.JSON[V]{}), "")
	q.close = sync.OnceValue(func() error {
		q.shut()
		q.workers.Wait()
		q.logQueue.Close()
		return q.conn.Close()
	})
	q.workers.Go(q.watchFitness)
	for _, p := range q.partitions {
		q.workers.Go(func() { p.producer.run(q.open) })
		if config.Apply != nil {
			q.workers.Go(newConsumer(q, p).run)
		}
	}
	return q, nil
}

func (q *Queue[K, V]) connect() (err error) {
	c := &q.config
	c.fillDefaults(q.cache)
	if err := c.validate(); err != nil {
		return err
	}
	if q.conn, err = redisconn.Open(c.URL, c.Client, c.Timeout); err != nil {
		return err
	}
	for index := range c.Partitions {
		p := newPartition(q.conn, c.Prefix, q.cache.Name(), index, c.Timeout)
		p.producer = newProducer(p, c.MaxWrites, c.MaxBytes)
		q.partitions = append(q.partitions, p)
	}
	q.open, q.shut = context.WithCancel(context.Background())
	if err := q.checkFitness(); isUnfit(err) {
		q.shut()
		return errors.Join(err, q.conn.Close())
	}
	return nil
}

// Set queues a write of value to key, and returns once Redis holds it. A value that
// the codec would alter on its way to Apply is tiered.ErrInvalidValue, which names the field.
//
// After a timeout or a cancellation the write may or may not be queued, but it
// never lands behind a later write of the key from this Queue, nor later than
// Timeout after the call. It is safe to call again.
func (q *Queue[K, V]) Set(ctx context.Context, key K, value V) error {
	var encoded entry.Encoded
	err := q.values.CheckLimits(value)
	if err == nil {
		encoded, err = q.values.Encode(value)
	}
	if err != nil {
		return q.wrap(fmt.Errorf("%w: %w", tiered.ErrInvalidValue, err))
	}
	return q.wrap(q.enqueue(ctx, key, message{op: opSet, value: string(encoded.Data), zones: string(encoded.Zones)}))
}

// Delete queues the deletion of key, on the same terms as Set.
func (q *Queue[K, V]) Delete(ctx context.Context, key K) error {
	return q.wrap(q.enqueue(ctx, key, message{op: opDelete}))
}

func (q *Queue[K, V]) enqueue(ctx context.Context, key K, m message) error {
	text, err := q.cache.FormatKey(key)
	if err != nil {
		return err
	}
	// The request can outlive the call, and the key may lie in a buffer that the caller reuses.
	m.key = strings.Clone(text)
	switch refusal := q.fitness.Load().refusal; {
	case q.open.Err() != nil:
		return tiered.ErrClosed
	case ctx.Err() != nil:
		return ctx.Err()
	case refusal != nil:
		return refusal
	case m.size() > q.config.MaxBytes:
		return fmt.Errorf("%w: with its key it takes %d bytes; MaxBytes is %d", tiered.ErrInvalidValue, m.size(), q.config.MaxBytes)
	}
	ctx, cancel := context.WithTimeout(ctx, q.config.Timeout)
	defer cancel()
	p := q.partitions[crc32.ChecksumIEEE([]byte(text))%uint32(len(q.partitions))]
	return p.producer.submit(ctx, m)
}

// Close cancels the running calls of Apply, waits for them, and leaves the
// partitions to other instances. Queued writes stay in Redis. Close the queue
// before its group. Later calls of other methods get tiered.ErrClosed.
func (q *Queue[K, V]) Close() error { return q.close() }

func (q *Queue[K, V]) wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("writequeue %s: %w", q.cache.Name(), err)
}
