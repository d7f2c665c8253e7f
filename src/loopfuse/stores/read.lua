-- Read a session: only the fields written after the reader's version, if write.lua's log has them.
--
-- KEYS: the session's hash, the copy of its totals that outlives it, then its client's periods.
-- ARGV: the reader's version.
-- Returns: the version, 1 if the fields are partial, the fields, and each period's tokens and cost.
local session, known = redis.call("EXISTS", KEYS[1]) == 1 and KEYS[1] or KEYS[2], ARGV[1]

local function log_entry(number) return redis.call("HGET", session, "log:" .. number % 32) end
local function number_of(version) return tonumber(string.match(version, "^%d+")) or 0 end

local function changes_up_to(version)
  if version == known then return {} end
  local from, to = number_of(known), number_of(version)
  local entry = log_entry(from)
  if from >= to or not entry or string.match(entry, "^[^\n]*") ~= known then return nil end
  local seen, fields = {}, {}
  for number = from + 1, to do
    for name in string.gmatch(log_entry(number), "\n([^\n]+)") do
      if not seen[name] then
        seen[name] = true
        fields[#fields + 1] = name
        fields[#fields + 1] = redis.call("HGET", session, name)
      end
    end
  end
  return fields
end

local version = redis.call("HGET", session, "version") or ""
local changes = changes_up_to(version)
local reply = {version, changes and 1 or 0, changes or redis.call("HGETALL", session)}
for i = 3, #KEYS do reply[#reply + 1] = redis.call("HMGET", KEYS[i], "tokens", "cost") end
return reply
