-- Write a session's changes if nobody else has written since the caller last looked.
--
-- KEYS: the session's hash, its lease, then its client's windows.
-- ARGV: the head that the caller knows, the new head ("" only reads), the names of the changed
--       fields ("*" replaces all), seconds to live, tokens and cost to add to each window, the
--       seconds to live of each window, then the fields as name, value, name, value...
-- A head is "<number>:<writer>". "log:<n>" holds a recent head and the names that it changed.
-- Returns: outcome, head, fields, and each window's tokens and cost.
local session, lease = KEYS[1], KEYS[2]
local known, new, names, ttl = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
local LOG, LEASE_MS = 32, 200

local function log_field(number) return "log:" .. number % LOG end
local function number_of(head) return tonumber(string.match(head, "^%d+")) or 0 end

-- The fields written after the known head, or nil if the log does not reach back to it.
local function changes_up_to(head)
  local from, to = number_of(known), number_of(head)
  local entry = redis.call("HGET", session, log_field(from))
  if from >= to or not entry or string.match(entry, "^[^\n]*") ~= known then return nil end
  local seen, fields = {}, {}
  for number = from + 1, to do
    for name in string.gmatch(redis.call("HGET", session, log_field(number)), "\n([^\n]+)") do
      if not seen[name] then
        seen[name] = true
        fields[#fields + 1] = name
        fields[#fields + 1] = redis.call("HGET", session, name)
      end
    end
  end
  return fields
end

local head = redis.call("HGET", session, "version") or ""
local outcome, fields = "current", {}
if new ~= "" then
  -- A writer that lost a race gets the next write, or a quicker one could starve it.
  local writer, holder = string.match(new, ":(.*)"), redis.call("GET", lease)
  if holder and holder ~= writer then return {"busy", head, {}} end
  if head ~= known then
    redis.call("SET", lease, writer, "PX", LEASE_MS)
  elseif holder then
    redis.call("DEL", lease)
  end
end
if head ~= known then
  -- A writer has changed its copy already, so it needs everything to start over.
  fields = new == "" and changes_up_to(head)
  outcome = fields and "behind" or "other"
  fields = fields or redis.call("HGETALL", session)
elseif new ~= "" then
  if names == "*" then redis.call("DEL", session) end
  head = new
  local entry = new .. "\n" .. names
  redis.call("HSET", session, "version", new, log_field(number_of(new)), entry)
  redis.call("HSET", session, unpack(ARGV, 5 + #KEYS))
  for i = 3, #KEYS do
    redis.call("HINCRBYFLOAT", KEYS[i], "tokens", ARGV[5])
    redis.call("HINCRBYFLOAT", KEYS[i], "cost", ARGV[6])
    redis.call("EXPIRE", KEYS[i], ARGV[4 + i])
  end
end
redis.call("EXPIRE", session, ttl)

local reply = {outcome, head, fields}
for i = 3, #KEYS do reply[#reply + 1] = redis.call("HMGET", KEYS[i], "tokens", "cost") end
return reply
