package crashtest

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"
)

const (
	writerVariable = "TIERCACHE_CRASHTEST_WRITER"
	// Each writer has rows of its own and writes each once, so that no later write can hide a lost one.
	rowsPerWriter = 8
	// A writer lingers for up to this long after each commit, and is killed up to this long after it has begun a Write.
	linger = 10 * time.Millisecond
)

// job is what a writer is told.
type job struct {
	addresses
	FirstRow int
	Seed     uint64
}

func TestMain(m *testing.M) {
	if text := os.Getenv(writerVariable); text != "" {
		log.Fatal(runWriter(text))
	}
	os.Exit(m.Run())
}

// runWriter is the whole life of a child process. It prints a line for each step.
func runWriter(text string) error {
	var j job
	if err := json.Unmarshal([]byte(text), &j); err != nil {
		return err
	}
	s, err := newService(j.addresses)
	if err != nil {
		return err
	}
	// What is written before Redis has been reached cannot be announced.
	for deadline := time.Now().Add(patience); !s.group.Stats().Redis.Up; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			return errors.New("no contact with Redis")
		}
	}
	if err := s.primary.Ping(ctx); err != nil {
		return err
	}
	random := rand.New(rand.NewPCG(j.Seed, 0))
	for id := j.FirstRow; id < j.FirstRow+rowsPerWriter; id++ {
		fmt.Println("begin")
		if err := s.write(id, func() {
			fmt.Println("committed")
			time.Sleep(time.Duration(random.Int64N(int64(linger))))
		}); err != nil {
			return err
		}
	}
	fmt.Println("idle")
	_, _ = io.Copy(io.Discard, os.Stdin)
	return errors.New("the test has gone")
}

// killWriter runs a writer and kills it at a random moment. It reports whether that was between a commit and the return of its Write.
func killWriter(j job) (killedAt time.Time, afterCommit bool, err error) {
	text, _ := json.Marshal(j)
	var complaints strings.Builder
	cmd := exec.Command(os.Args[0])
	cmd.Env, cmd.Stderr = append(os.Environ(), writerVariable+"="+string(text)), &complaints
	_, inErr := cmd.StdinPipe() // it closes if this process dies, and that ends the writer
	out, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, cmd.Start()); err != nil {
		return killedAt, false, err
	}
	random, lines, last := rand.New(rand.NewPCG(j.Seed, 1)), bufio.NewScanner(out), ""
	for begun := 1 + random.IntN(rowsPerWriter/2); begun > 0 && lines.Scan(); {
		if last = lines.Text(); last == "begin" {
			begun--
		}
	}
	time.Sleep(time.Duration(random.Int64N(int64(linger))))
	_ = cmd.Process.Kill()
	for killedAt = time.Now(); lines.Scan(); {
		last = lines.Text()
	}
	if _ = cmd.Wait(); complaints.Len() > 0 {
		err = fmt.Errorf("the writer says: %s", &complaints)
	}
	return killedAt, last == "committed", err
}
