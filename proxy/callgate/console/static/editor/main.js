import { showTrouble } from "../stream.js";
import { byId } from "./dom.js";
import { Files } from "./files.js";
import { Changes, page } from "./server.js";
import { showWork } from "./work.js";

const stream = new Changes({
  work: showWork,
  stamps: (stamps) => files?.onStamps(stamps),
  state(state) {
    page.state = state;
    showTrouble(state);
    files?.catchUp();
  },
});
const files = byId("files") && new Files(stream);
if (!files) stream.watch([], []);
