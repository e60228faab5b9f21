package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"time"

	"github.com/tiercache/tiercache/internal/keyfile"
	"github.com/tiercache/tiercache/internal/wait"
	"github.com/tiercache/tiercache/tiered"
)

const (
	batchSize   = 1000
	maxProblems = 20
	// A write that Redis has not confirmed is repeated for this long, which rides out a short failover.
	retryFor, retryPause = 10 * time.Second, 100 * time.Millisecond
)

// sender invalidates keys or tags a batch at a time, so that a file of any length needs little memory.
type sender struct {
	cache    keyfile.Cache // zero for tags
	check    func(key string) error
	count    func(keys []string) (int, error) // nil for tags
	send     func(keys []string) error
	problems io.Writer

	batch []string
	tally
}

func (s *sender) sendArguments(ctx context.Context, keys []string) error {
	s.place = "argument"
	for i, key := range keys {
		if err := s.add(ctx, s.cache.Resolve(keyfile.Line{Text: key, Number: i + 1})); err != nil {
			return err
		}
	}
	return s.flush(ctx)
}

func (s *sender) sendFile(ctx context.Context, name string, file io.Reader) (err error) {
	s.place = "line"
	unread := keyfile.Scan(file, func(line keyfile.Line) bool {
		key := s.cache.Resolve(line)
		key.Err = cmp.Or(key.Err, checkPlain(name, key.Text, key.Text != line.Text))
		err = s.add(ctx, key)
		return err == nil
	})
	if err == nil {
		err = s.flush(ctx)
	}
	if err == nil && unread != nil {
		err = fmt.Errorf("reading the file: %w", unread)
	}
	return err
}

// checkPlain refuses a line with the extra columns or the quotes that a spreadsheet or an export adds. Any text can be
// a tag or a string key, so the command would otherwise succeed and invalidate nothing. Quotes are allowed in a key
// that was taken from a Redis key, where they must be part of it.
func checkPlain(file, text string, wasRedisKey bool) error {
	switch extension := strings.ToLower(filepath.Ext(file)); {
	case (extension == ".csv" || extension == ".tsv") && strings.ContainsAny(text, ",;\t"):
		return fmt.Errorf("%.100q has several columns; export only one, or name the file .txt if the line is meant as it is", text)
	case !wasRedisKey && len(text) > 1 && text[0] == '"' && text[len(text)-1] == '"':
		return fmt.Errorf("%.100q is in quotes; export without them, or give it as an argument if they are meant", text)
	}
	return nil
}

func (s *sender) add(ctx context.Context, key keyfile.Line) error {
	if s.firstValid.Number == 0 && s.read() == keyfile.TrialLines {
		return s.wrongFile()
	}
	if key.Err == nil {
		key.Err = s.check(key.Text)
		if key.Err != nil && !errors.Is(key.Err, tiered.ErrInvalidKey) && !errors.Is(key.Err, tiered.ErrInvalidTag) {
			return key.Err
		}
	}
	switch {
	case errors.Is(key.Err, keyfile.ErrUnrelated):
		s.unrelated++
		s.firstUnrelated = cmp.Or(s.firstUnrelated, key)
	case key.Err != nil:
		if s.invalid++; s.invalid <= maxProblems {
			fmt.Fprintln(s.problems, s.describe(key))
		}
	default:
		s.firstValid = cmp.Or(s.firstValid, key)
		s.batch = append(s.batch, key.Text)
	}
	if len(s.batch) < batchSize {
		return nil
	}
	err := s.flush(ctx)
	// A long file takes minutes, and its user should not learn only then that it was the wrong one.
	if err == nil && s.count != nil && s.sent == batchSize && s.hadNone() {
		fmt.Fprintf(s.problems, "Redis had a value for none of the first %d keys; going on.\n%s\n", s.sent, s.example())
	}
	return err
}

func (s *sender) flush(ctx context.Context) error {
	if len(s.batch) == 0 {
		return nil
	}
	var had int
	var uncounted error
	if s.count != nil {
		had, uncounted = s.count(s.batch) // the count only informs, so its failure must not stop the write
	}
	err := untilConfirmed(ctx, func() error { return s.send(s.batch) })
	if err == nil {
		s.had, s.uncounted = s.had+had, cmp.Or(s.uncounted, uncounted)
		s.sent, s.batch = s.sent+len(s.batch), s.batch[:0]
	}
	return err
}

func untilConfirmed(ctx context.Context, write func() error) error {
	for start := time.Now(); ctx.Err() == nil; wait.Sleep(ctx, retryPause) {
		if err := write(); !errors.Is(err, tiered.ErrPending) {
			return err
		} else if time.Since(start) > retryFor {
			return fmt.Errorf("no confirmation from Redis, so run this again: %w", err)
		}
	}
	return errors.New("interrupted before Redis had confirmed everything, so run this again")
}
