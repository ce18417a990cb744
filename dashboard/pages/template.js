// The client side of template.py: renders the server's HTML and sends user actions to the server.

const CHUNK_BYTES = 1 << 21 // Below the websocket's maximum message size.
const INITIAL_POLL_MILLISECONDS = 400
const POLL_TIMEOUT_MILLISECONDS = 2000
const THEME_KEY = "idealobs theme"
const CLIENT_ATTRIBUTES = ["open", "aria-busy"] // Attributes that the browser sets, and an update must not clear.

const pendingRequests = new Map()
let requestCount = 0
let uploadCount = 0
let pendingTraversalCount = 0
let isConnected = true
let openDialog = null

// Resolves to whether the action succeeded, once the server has handled it.
function sendAction(model, action, fields = {}) {
  if (!isConnected) return Promise.resolve(false)
  const requestId = ++requestCount
  model.send_msg({action, fields, request_id: requestId})
  return new Promise((resolve) => pendingRequests.set(requestId, resolve))
}

// Applies only the differences, to preserve focus, selection and unsent input.
function patchChildren(current, target) {
  const nodes = [...target.childNodes]
  const ids = new Set(nodes.map((node) => node.id))
  for (const child of [...current.children]) {
    if (child.id && !ids.has(child.id)) removeNode(child)
  }
  let next = current.firstChild
  for (const node of nodes) {
    let match = next
    while (node.id && match && match.id !== node.id) match = match.nextSibling
    if (!match || match.nodeName !== node.nodeName || match.id !== node.id) {
      current.insertBefore(node, next)
      continue
    }
    while (next !== match) next = removeNode(next)
    patchNode(match, node)
    next = match.nextSibling
  }
  while (next) next = removeNode(next)
}

function removeNode(node) {
  const next = node.nextSibling
  node.close?.() // A dialog restores focus only on close().
  node.remove()
  return next
}

function patchNode(current, target) {
  if (current.nodeType !== Node.ELEMENT_NODE) {
    if (current.nodeValue !== target.nodeValue) current.nodeValue = target.nodeValue
    return
  }
  if (current.dataset.action !== target.dataset.action) current.ariaBusy = null
  for (const name of current.getAttributeNames()) {
    if (!target.hasAttribute(name) && !CLIENT_ATTRIBUTES.includes(name)) current.removeAttribute(name)
  }
  for (const {name, value} of target.attributes) {
    if (current.getAttribute(name) !== value) current.setAttribute(name, value)
  }
  patchChildren(current, target)
}

// An element's data-* attributes are the fields of its action.
async function runAction(model, element, sendRequests = (action, fields) => sendAction(model, action, fields)) {
  if (element.ariaBusy) return
  const {action, ...fields} = element.dataset
  element.ariaBusy = "true"
  try {
    await sendRequests(action, fields)
  } finally {
    element.ariaBusy = null
  }
}

async function uploadFiles(model, upload_id, files) {
  for (const [name, file] of files) {
    for (let offset = 0; offset === 0 || offset < file.size; offset += CHUNK_BYTES) {
      const data = await file.slice(offset, offset + CHUNK_BYTES).arrayBuffer()
      if (!(await sendAction(model, "chunk", {upload_id, name, offset, size: file.size, data}))) return false
    }
  }
  return true
}

// True for the second click of a double click if the first has changed the control, as Pause becomes Resume.
let firstClickKey = ""
function isRetargetedClick(event, control) {
  const key = JSON.stringify([control?.href, {...control?.dataset}])
  if (event.detail <= 1) firstClickKey = key
  return control && key !== firstClickKey
}

function registerListeners(model, root) {
  let uploadQueue = Promise.resolve() // Uploads run sequentially.
  root.addEventListener("click", (event) => {
    const link = event.target.closest('a[href^="?"]')
    const button = event.target.closest("button[data-action]")
    if (isRetargetedClick(event, link ?? button)) {
      event.preventDefault()
    } else if (link && isConnected && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
      event.preventDefault()
      sendAction(model, "navigate", {query: link.getAttribute("href")})
    } else if (button) {
      runAction(model, button)
    }
  })
  root.addEventListener("input", ({target}) => {
    const {action, ...fields} = target.dataset
    if (target.type === "file") {
      const files = [...target.files].map((file) => [file.webkitRelativePath || file.name, file])
      const names = files.map(([name]) => name)
      if (!names.length) return
      const selection = {...fields, names, upload_id: ++uploadCount}
      const registration = sendAction(model, "begin_upload", selection) // Sent before queueing, to block Run at once.
      const sendRequests = async () => {
        let complete = false
        try {
          complete = (await registration) && (await uploadFiles(model, selection.upload_id, files))
          if (complete) await sendAction(model, action, selection)
        } finally {
          await sendAction(model, "end_upload", {...selection, complete})
        }
      }
      target.value = ""
      uploadQueue = uploadQueue.then(() => runAction(model, target, sendRequests)).catch(reportError)
    } else if (action) {
      sendAction(model, action, {...fields, value: target.type === "checkbox" ? target.checked : target.value})
    }
  })
  root.addEventListener("submit", (event) => {
    event.preventDefault()
    const inputValues = Object.fromEntries(new FormData(event.target))
    runAction(model, event.target, (action, fields) => sendAction(model, action, {...fields, ...inputValues}))
  })
  root.addEventListener("close", () => sendAction(model, "dismiss"), true)
}

function handleServerMessage({request_id: requestId, succeeded, query, replacement_query: replacementQuery, file, data}) {
  if (requestId) {
    pendingRequests.get(requestId)?.(succeeded)
    pendingRequests.delete(requestId)
  }
  if (query && query !== (location.search || "?")) history.pushState(null, "", query)
  // After Back or Forward, a late message of the previous page must not overwrite the new entry.
  if (replacementQuery && !pendingTraversalCount) history.replaceState(null, "", replacementQuery)
  if (file) {
    const href = URL.createObjectURL(new Blob([data]))
    Object.assign(document.createElement("a"), {href, download: file}).click()
    setTimeout(() => URL.revokeObjectURL(href), 60_000)
  }
}

// Client-driven polling: a slow client accumulates no backlog, and a hidden tab sends no requests.
async function pollServer(model, header) {
  const waitMilliseconds = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds))
  while (isConnected) {
    await waitMilliseconds(header.querySelector("nav")?.dataset.pollMilliseconds ?? INITIAL_POLL_MILLISECONDS)
    await new Promise(requestAnimationFrame)
    // The timeout keeps the loop running if a response is lost.
    await Promise.race([sendAction(model, "poll"), waitMilliseconds(POLL_TIMEOUT_MILLISECONDS)])
  }
}

async function handleDisconnect(header) {
  isConnected = false
  for (const resolve of pendingRequests.values()) resolve(false)
  openDialog?.close()
  header.classList.add("disconnected")
  // The server redirects to the login form if, and only if, the login has ended.
  const response = await fetch(location.pathname, {redirect: "manual"}).catch(() => null)
  if (response?.type === "opaqueredirect") header.classList.replace("disconnected", "logged-out")
}

function registerTabListeners(model, view, root) {
  pollServer(model, root)
  addEventListener("popstate", async () => {
    pendingTraversalCount++
    await sendAction(model, "navigate", {query: location.search || "?"})
    pendingTraversalCount--
  })
  view.model.document.on_event("connection_lost", () => handleDisconnect(root))
  model.on("html", () => view.parent.shadow_el.querySelector(".main-scroll").scrollTo(0, 0))
  const frame = view.parent.model.data
  const theme = localStorage.getItem(THEME_KEY)
  frame.dark_theme ||= theme ? theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches
  frame.properties.dark_theme.change.connect(() => localStorage.setItem(THEME_KEY, frame.dark_theme ? "dark" : "light"))
}

export function render({model, view}) {
  const root = Object.assign(document.createElement("div"), {className: "root"})
  const renderHtml = () => {
    patchChildren(root, Object.assign(document.createElement("template"), {innerHTML: model.html}).content)
    document.title = root.querySelector("nav")?.dataset.title ?? document.title
    if (root.isConnected) root.querySelector("dialog:not([open])")?.showModal()
    openDialog = root.querySelector("dialog") ?? openDialog
  }
  model.on("html", renderHtml)
  model.on("msg:custom", handleServerMessage)
  if (model.is_header) registerTabListeners(model, view, root)
  registerListeners(model, root)
  renderHtml()
  return root
}
