package admin

import (
	"net/http"
	"time"

	"github.com/tiercache/tiercache/degrade"
	"github.com/tiercache/tiercache/tiered"
	"github.com/tiercache/tiercache/warmup"
)

type statusReply struct {
	Level          degrade.Level         `json:"level"`
	Reason         string                `json:"reason"`
	Manual         bool                  `json:"manual"`
	Automatic      degrade.Level         `json:"automatic"`
	Group          string                `json:"group"`
	Instance       string                `json:"instance"`
	Now            time.Time             `json:"now"`
	Switches       []tiered.SwitchStatus `json:"switches"`
	Lifts          []lift                `json:"pending_lifts"`
	Unconfirmed    []tiered.JournalEntry `json:"unconfirmed"`
	Breakers       breakers              `json:"breakers"`
	Budget         budget                `json:"budget"`
	Tenants        []degrade.TenantStats `json:"tenants"`
	TenantBreakers int                   `json:"tenant_breakers"`
	Outbox         int                   `json:"outbox"`
	Instances      int                   `json:"instances"`
	Redis          *tiered.RedisStats    `json:"redis"`
	Caches         []cacheReply          `json:"caches"`
	Warnings       []tiered.Warning      `json:"warnings"`
	Tags           tiered.TagStats       `json:"tags"`
	Feeds          []tiered.FeedStats    `json:"feeds"`
	History        []degrade.Change      `json:"history"`
}

type lift struct {
	Name  string `json:"name"`
	Cache string `json:"cache,omitempty"`
}

type breakers struct {
	Redis    string            `json:"redis,omitempty"`
	Database map[string]string `json:"database"` // by cache
}

type budget struct {
	Rate          float64 `json:"rate"`
	Configured    float64 `json:"configured_rate"`
	Share         float64 `json:"share"`
	MaxConcurrent int     `json:"max_concurrent"`
	Limit         int     `json:"limit"`
	Running       int     `json:"running"`
	Waiting       int     `json:"waiting"`
}

type cacheReply struct {
	tiered.CacheStats
	Warmup *warmup.Status `json:"warmup"`
}

func (h *handler) getStatus(c *call) error {
	stats := h.group.Stats()
	guard := stats.Guard
	status := statusReply{
		Level: guard.Level, Reason: guard.Reason, Manual: guard.Manual, Automatic: guard.Automatic,
		Group: stats.Name, Instance: stats.Instance, Now: time.Now(),
		Switches: stats.Switches,
		Lifts:    []lift{}, Unconfirmed: stats.Unconfirmed,
		Breakers: breakers{Database: map[string]string{}},
		Budget:   budget{guard.Rate, guard.ConfiguredRate, guard.Share, guard.MaxConcurrent, guard.Limit, guard.Running, guard.Waiting},
		Tenants:  append([]degrade.TenantStats{}, guard.Tenants...), TenantBreakers: guard.TenantBreakers,
		Instances: guard.Instances,
		Redis:     stats.Redis,
		Caches:    []cacheReply{},
		Warnings:  stats.Warnings,
		Tags:      stats.Tags,
		Feeds:     stats.Feeds,
		History:   append([]degrade.Change{}, guard.History...),
	}
	if redis := stats.Redis; redis != nil {
		status.Outbox, status.Breakers.Redis = redis.Outbox, "open"
		if redis.Up {
			status.Breakers.Redis = "closed"
		}
	}
	for _, sw := range stats.PendingLifts {
		status.Lifts = append(status.Lifts, lift{sw.Name, sw.Cache})
	}
	for _, cache := range stats.Caches {
		status.Breakers.Database[cache.Name] = cache.Breaker
		status.Caches = append(status.Caches, cacheReply{cache, h.runners.status(cache.Name)})
	}
	return reply(c, http.StatusOK, status)
}

func (h *handler) getCache(c *call) error {
	return reply(c, http.StatusOK, cacheReply{c.cache.Stats(), h.runners.status(c.name)})
}
