package admin_test

import (
	"net/url"
	"strconv"
	"testing"
	"time"

	"github.com/tiercache/tiercache/internal/redistest"
)

func TestOnlyASilentInstanceIsDismissed(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	s := newService(t, redis.Addr())
	record := "silent " + strconv.FormatInt(time.Now().UnixMilli(), 10) + " 0"
	must(t, redis.Client().HSet(t.Context(), "tiercache:#{tiercache}:departures1", "/dead", record).Err())
	s.get("/fleet").has("instances.0.name", "/dead", "instances.0.silent", "true")

	s.call(400, "DELETE", "/fleet", "").says("error", "instance=NAME")
	s.call(400, "DELETE", "/fleet?instance=/dead", `{"for": "1m"}`)
	s.call(404, "DELETE", "/fleet?instance=nobody", "")
	s.call(409, "DELETE", "/fleet?instance="+url.QueryEscape(s.group.Instance()), "")
	s.call(200, "DELETE", "/fleet?instance=/dead", `{"reason": "scaled down"}`).says("message", "dismissed")
	contains(t, s.log.String(), "/dead is dismissed", `reason="scaled down"`)
	contains(t, string(s.get("/journal").body), `"action": "dismiss"`, `"subject": "/dead"`, "scaled down")
	s.get("/fleet").has("instances.0.name", s.group.Instance())

	redis.Kill()
	s.call(503, "DELETE", "/fleet?instance=/dead", "").says("error", "Redis")
	newService(t, "").call(404, "DELETE", "/fleet?instance=/dead", "")
}
