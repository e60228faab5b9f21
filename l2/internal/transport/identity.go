package transport

import (
	"regexp"
	"time"
)

// askAgainAfter is the pause after Redis has declined to give its id.
const askAgainAfter = time.Minute

var replicationID = regexp.MustCompile(`master_replid:([0-9a-f]+)`)

// Identity finds a server's replication id, which changes with each restart and
// promotion, where Redis does not give it to scripts. It is for one goroutine at a time.
type Identity struct {
	// Needed is for the caller to set once a script has failed to find the id.
	Needed     bool
	declinedAt time.Time
}

// Ask returns the id of the server that holds key, or "" if that is not needed or not to be had.
func (id *Identity) Ask(t *Transport, key string) (string, error) {
	if !id.Needed || time.Since(id.declinedAt) < askAgainAfter {
		return "", nil
	}
	info, err := t.ShardOf(key).RunOnlyHere(Plain("info", "replication")).Text()
	if err != nil && !IsReply(err) {
		return "", err
	}
	if found := replicationID.FindStringSubmatch(info); found != nil {
		return found[1], nil
	}
	if id.declinedAt.IsZero() {
		t.Logger.Info("Redis does not give its replication id; a gap in the log will count as a loss. Allow INFO to avoid that")
	}
	id.declinedAt = time.Now()
	return "", nil
}
