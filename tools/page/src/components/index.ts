import "./components.css";

export { Card } from "./Card";
export { Command } from "./Command";
export { Empty } from "./Empty";
export { Failure } from "./Failure";
export { Search } from "./Search";
export { Status } from "./Status";
export { Time } from "./Time";
