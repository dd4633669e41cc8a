import "./theme.css";
import "./components";
