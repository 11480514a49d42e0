-- Some of everything that Lua programs do: text, tables, closures, metamethods, coroutines, errors,
-- and code that is compiled as they run.
math.randomseed(1)
local random, concat = math.random, table.concat

local syllables = { "ka", "lo", "mi", "ne", "su", "tor", "ash", "en", "ri", "vu" }
local function word()
  local parts = {}
  for at = 1, random(4) do parts[at] = syllables[random(#syllables)] end
  return concat(parts)
end

-- Counts words, and sorts them with a comparison that builds strings.
local function index(length)
  local words, counts, sorted = {}, {}, {}
  for at = 1, length do words[at] = word() end
  local text = concat(words, " "):gsub("%f[%a]%l", string.upper)
  for found in text:gmatch("%a+") do counts[found] = (counts[found] or 0) + 1 end
  for found, count in pairs(counts) do table.insert(sorted, { word = found, count = count }) end
  local function key(entry) return ("%05d %s"):format(entry.count, entry.word:lower()) end
  table.sort(sorted, function(a, b) return key(a) > key(b) end)
  return sorted
end

local function document(depth)
  local kind = depth == 0 and random(2) or random(2, 4)
  if kind == 1 then return random(1000) elseif kind == 2 then return word() end
  local node = {}
  for at = 1, random(4) do node[kind == 3 and at or word()] = document(depth - 1) end
  return node
end

-- Writes a value as Lua source, for `load` to read back.
local function serialize(value)
  if type(value) ~= "table" then return ("%q"):format(value) end
  local fields = {}
  for key, field in pairs(value) do fields[#fields + 1] = "[" .. serialize(key) .. "]=" .. serialize(field) end
  table.sort(fields)
  return "{" .. concat(fields, ",") .. "}"
end

-- Expressions, built with operators and printed by `tostring`.
local Term = {}
local function term(format, ...) return setmetatable({ format = format, ... }, Term) end
for name, format in pairs({ add = "(%s + %s)", mul = "(%s * %s)", sub = "math.max(%s, %s)" }) do
  Term["__" .. name] = function(a, b) return term(format, a, b) end
end
function Term:__tostring() return self.format:format(table.unpack(self)) end
local function expression(depth)
  if depth == 0 then return term(random(2) == 1 and "x" or tostring(random(9))) end
  local a, b, kind = expression(depth - 1), expression(random(depth) - 1), random(4)
  if kind == 4 then return term("(function(x) if x > 3 then return %s end return x end)(%s)", a, b) end
  return kind == 1 and a + b or kind == 2 and a * b or a - b
end

local templates = {
  page = "<html>${head}<body>${list}${list}</body></html>",
  head = "<title>${word}</title>",
  list = "<ul>${item}${item}${item}</ul>",
  item = "<li>${link} ${word}</li>",
  link = "<a href='/${word}'>${word}</a>",
}
local function render(name)
  if name == "word" then return word():upper() end
  return (templates[name]:gsub("%${(%a+)}", render))
end

local function leaves(node)
  return coroutine.wrap(function()
    if type(node) ~= "table" then return coroutine.yield(tostring(node)) end
    for _, child in pairs(node) do
      for leaf in leaves(child) do coroutine.yield(leaf) end
    end
  end)
end

local function validate(node, path)
  if type(node) == "number" and node % 3 == 0 then error({ path = path }) end
  for key, child in pairs(type(node) == "table" and node or {}) do
    local ok, problem = pcall(validate, child, path .. "." .. key)
    if not ok and #problem.path % 2 == 0 then error(problem) end
  end
end

local function memoized(compute)
  return setmetatable({}, { __index = function(known, key)
    known[key] = compute(known, key)
    return known[key]
  end })
end

for round = 1, 30 do
  assert(#index(150) > 0)
  local tree = { document(4), document(3) }
  local source = serialize(tree)
  assert(serialize(load("return " .. source)()) == source)
  for _ = 1, 3 do
    assert(load("local x = ... return " .. tostring(expression(5)))(round))
  end
  assert(render("page"):find("</html>", 1, true))
  local packed = {}
  for leaf in leaves(tree) do packed[#packed + 1] = string.pack("s2", leaf:reverse()) end
  xpcall(validate, function(problem) return debug.traceback(problem.path) end, tree, "root")
  local spelled = memoized(function(known, n)
    return n < 2 and utf8.char(945 + n) or known[n - 1]:sub(-20) .. known[n - 2]:sub(1, 20)
  end)
  assert(#spelled[5 + round % 8] > 0)
end
