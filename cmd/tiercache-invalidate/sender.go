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
	patience, retryPause = 10 * time.Second, 100 * time.Millisecond
)

// sender invalidates keys or tags a batch at a time, so that a file of any length needs little memory.
type sender struct {
	check    func(key string) error
	send     func(keys []string) error
	problems io.Writer

	batch         []string
	sent, skipped int
}

func (s *sender) sendArguments(ctx context.Context, keys []string) error {
	for i, key := range keys {
		if err := s.add(ctx, "argument", keyfile.Line{Text: key, Number: i + 1}); err != nil {
			return err
		}
	}
	return s.flush(ctx)
}

func (s *sender) sendFile(ctx context.Context, name string, file io.Reader) (err error) {
	unread := keyfile.Scan(file, func(line keyfile.Line) bool {
		line.Err = cmp.Or(line.Err, checkPlain(name, line.Text))
		err = s.add(ctx, "line", line)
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

// checkPlain turns down what a spreadsheet or an export has added to a line. Any text
// can be a tag or a string key, so the command would succeed and invalidate nothing.
func checkPlain(file, text string) error {
	switch extension := strings.ToLower(filepath.Ext(file)); {
	case (extension == ".csv" || extension == ".tsv") && strings.ContainsAny(text, ",;\t"):
		return fmt.Errorf("%.100q has several columns; export only one, or name the file .txt if the line is meant as it is", text)
	case len(text) > 1 && text[0] == '"' && text[len(text)-1] == '"':
		return fmt.Errorf("%.100q is in quotes; export without them, or give it as an argument if they are meant", text)
	}
	return nil
}

func (s *sender) add(ctx context.Context, place string, key keyfile.Line) error {
	switch err := cmp.Or(key.Err, s.check(key.Text)); {
	case key.Err != nil, errors.Is(err, tiered.ErrInvalidKey), errors.Is(err, tiered.ErrInvalidTag):
		if s.skipped++; s.skipped <= maxProblems {
			fmt.Fprintf(s.problems, "%s %d: %v\n", place, key.Number, err)
		}
		return nil
	case err != nil:
		return err
	}
	if s.batch = append(s.batch, key.Text); len(s.batch) < batchSize {
		return nil
	}
	return s.flush(ctx)
}

func (s *sender) flush(ctx context.Context) error {
	if len(s.batch) == 0 {
		return nil
	}
	err := persist(ctx, func() error { return s.send(s.batch) })
	if err == nil {
		s.sent, s.batch = s.sent+len(s.batch), s.batch[:0]
	}
	return err
}

func persist(ctx context.Context, write func() error) error {
	for start := time.Now(); ctx.Err() == nil; wait.Sleep(ctx, retryPause) {
		if err := write(); !errors.Is(err, tiered.ErrPending) {
			return err
		} else if time.Since(start) > patience {
			return fmt.Errorf("no confirmation from Redis, so run this again: %w", err)
		}
	}
	return errors.New("interrupted before Redis had confirmed everything, so run this again")
}
