-- Schedules. A tick is an entry of `due`, so exactly one worker's sweep fires it.
--
-- The next tick of an interval is worked out here. That of a cron line needs a calendar, so such a schedule is
-- "unarmed" from one tick until a worker's Python has worked out the next.

do
  local MISSED_MS = 30000

  local function load_schedule(name)
    local packed = call('HGET', P .. 'schedules', name)
    return packed and unpack_record(packed)
  end

  local function store(schedule)
    local name = schedule.spec.name
    call('HSET', P .. 'schedules', name, pack(schedule))
    call(schedule.after and 'SADD' or 'SREM', P .. 'schedules:unarmed', name)
    if schedule.next then
      call('ZADD', P .. 'due', schedule.next, 'tick|' .. name)
    else
      call('ZREM', P .. 'due', 'tick|' .. name)
    end
  end

  -- Makes the first tick after this moment the next one.
  local function restart(schedule)
    local every = schedule.spec.every
    schedule.next, schedule.after = nil, nil
    if call('SISMEMBER', P .. 'schedules:paused', schedule.spec.name) == 1 then return end
    if every then schedule.next = (math.floor(NOW / every) + 1) * every else schedule.after = NOW end
  end

  local function is_under_way(schedule)
    local run = schedule.run and load_run(schedule.run)
    return run and not run.head.settled
  end

  -- `occasion` names the tick or the trigger. Ids sort by time, as a submitter's do.
  local function launch(schedule, occasion)
    local spec = schedule.spec
    local key = 'schedule:' .. spec.name .. ':' .. occasion
    schedule.run = string.format('%011x', NOW / 1.048576) .. string.sub(redis.sha1hex(P .. key), 1, 13)
    schedule.occasion, schedule.last, schedule.fired = occasion, NOW, (schedule.fired or 0) + 1
    create_run(schedule.run, wiring(spec.plan), spec.plan, spec.input, {key = key, priority = spec.priority})
  end

  function on_due.tick(name)
    local schedule = load_schedule(name)
    if not schedule or not schedule.next then return end
    local spec = schedule.spec
    if (spec.skip_missed and NOW - schedule.next > MISSED_MS) or (not spec.overlap and is_under_way(schedule)) then
      schedule.skipped = (schedule.skipped or 0) + 1
    else
      launch(schedule, string.format('%d', schedule.next))
    end
    restart(schedule)
    store(schedule)
  end

  -- deploy_schedules: makes these the app's schedules. One whose timing is unchanged keeps its next tick.
  --
  -- In:  a new revision of the configuration, from which workers learn of the change; then each schedule's spec.
  -- Out: the names of the schedules that were removed.
  transition('deploy_schedules', function(args)
    local wanted, removed = {}, {}
    for i = 3, #args do
      local spec = unpack_record(args[i])
      local schedule = load_schedule(spec.name) or {spec = {}}
      local was = schedule.spec
      wanted[spec.name], schedule.spec = true, spec
      if was.every ~= spec.every or was.cron ~= spec.cron or was.zone ~= spec.zone then restart(schedule) end
      store(schedule)
    end
    for _, name in ipairs(call('HKEYS', P .. 'schedules')) do
      if not wanted[name] then
        store({spec = {name = name}})
        call('HDEL', P .. 'schedules', name)
        removed[#removed + 1] = name
      end
    end
    call('HSET', P .. 'config', 'revision', args[2])
    read_config()
    return removed
  end)

  -- arm_schedule: sets a cron schedule's next tick, unless the schedule has moved on since it was read.
  --
  -- In:  name; the cron line, the zone and the time that the tick was worked out from; the tick.
  transition('arm_schedule', function(args)
    local schedule = load_schedule(args[2])
    if schedule and schedule.spec.cron == args[3] and schedule.spec.zone == args[4]
        and schedule.after == tonumber(args[5]) then
      schedule.next, schedule.after = tonumber(args[6]), nil
      store(schedule)
    end
  end)

  -- pause_schedule: stops or resumes the ticks. A pause is kept by name, so that no deploy lifts it.
  --
  -- In:  name, and "1" to pause or "" to resume.
  -- Out: 1, or nil if there is no such schedule.
  transition('pause_schedule', function(args)
    local schedule = load_schedule(args[2])
    if not schedule then return nil end
    if call(args[3] == '1' and 'SADD' or 'SREM', P .. 'schedules:paused', args[2]) == 1 then
      restart(schedule)
      store(schedule)
    end
    return 1
  end)

  -- trigger_schedule: starts what a tick would, now.
  --
  -- In:  name, and a token that makes a repeated call harmless.
  -- Out: the id of the run, or nil if there is no such schedule.
  transition('trigger_schedule', function(args)
    local schedule = load_schedule(args[2])
    if not schedule then return nil end
    if schedule.occasion ~= args[3] then
      launch(schedule, args[3])
      store(schedule)
      flush()
    end
    return schedule.run
  end, true)
end
