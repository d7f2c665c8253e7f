-- KEYS: one client's log of calls.
-- ARGV: 1 to record the call if there is room, then calls and seconds of each limit, longest last.
-- window and acquire are the scripts of the limits library, put in front of this one.

-- The server's clock, since the workers' clocks may disagree.
local clock = redis.call('TIME')
local now = clock[1] + clock[2] / 1e6

local free, wait, calls, seconds = math.huge, 0
for i = 2, #ARGV, 2 do
  calls, seconds = tonumber(ARGV[i]), tonumber(ARGV[i + 1])
  local oldest, used = unpack(window(KEYS, {now - seconds, calls}) or {now, 0})
  free = math.min(free, calls - used)
  if used >= calls then
    wait = math.max(wait, oldest + seconds - now)
  end
end
if free > 0 and ARGV[1] == '1' then
  acquire(KEYS, {now, calls, seconds, 1})
end
return {free, tostring(wait)}
